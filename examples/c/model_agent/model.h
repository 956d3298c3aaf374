// One streaming request to an OpenAI-style chat completions endpoint.
#ifndef MODEL_H
#define MODEL_H

#include <jansson.h>
#include <rejoin.h>

typedef struct {
    const char *url, *name, *key_or_null;
} model;

typedef struct {
    // The assistant's message, as the API wants it back. The caller releases it.
    json_t *message;
    rejoin_stop_reason stop_reason;
} reply;

// Streams the reply's text to the turn as it comes. A cancel ends the request at once.
rejoin_status model_stream(const model *endpoint, const rejoin_work *work, json_t *messages, json_t *tools, reply *out);

#endif
