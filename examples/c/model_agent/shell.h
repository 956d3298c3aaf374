// The agent's one tool.
#ifndef SHELL_H
#define SHELL_H

#include <jansson.h>
#include <rejoin.h>

// The "tools" of a request to the model. The caller releases it.
json_t *shell_describe(void);

// Asks the user about one of the model's "tool_calls", and runs it if allowed. A bad call, a denial and a failure are
// for the model to hear of, so they are a `result` too, which the caller releases. A cancel is an error.
rejoin_status shell_call(const rejoin_work *work, const char *cwd, const json_t *call, json_t **result);

#endif
