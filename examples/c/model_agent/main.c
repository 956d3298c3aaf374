// An ACP agent on standard input and output. It streams from an OpenAI-style endpoint, and asks before it runs a
// command. The conversation is in the journal and nowhere else, so a restart has nothing to restore.
//
//     cc *.c $(pkg-config --cflags --libs rejoin libcurl jansson) -o model-agent
//     ./model-agent http://127.0.0.1:8080/v1/chat/completions MODEL DIRECTORY
//
// OPENAI_API_KEY, if it is set, is sent as the bearer token.

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"
#include "shell.h"

// A record of this kind holds an array of messages, as the model's API spells them.
#define MESSAGES "assistant.messages"

enum { REQUESTS_PER_TURN = 20 };

static model endpoint;

static rejoin_status recall(void *messages, const rejoin_record *record) {
    if (!rejoin_str_is(record->kind, MESSAGES)) return REJOIN_OK;
    json_t *stored = json_loadb(record->payload.ptr, record->payload.len, JSON_ALLOW_NUL, NULL);
    int failed = json_array_extend(messages, stored);
    json_decref(stored);
    return failed ? rejoin_fail(0, "cannot read a stored message") : REJOIN_OK;
}

// rejoin_work_append is fenced, so work that outlives its turn cannot write into the next.
static rejoin_status remember(const rejoin_work *work, json_t *messages, json_t *more) {
    char *payload = json_dumps(more, JSON_COMPACT);
    rejoin_status status = payload && json_array_extend(messages, more) == 0
                               ? rejoin_work_append(work, rejoin_cstr(MESSAGES), rejoin_cstr(payload), NULL)
                               : rejoin_fail(0, "out of memory");
    free(payload);
    return status;
}

// Asks the model once, and runs the tools that it calls. If it calls none, this sets `stop_reason`.
static rejoin_status step(const rejoin_work *work, const char *cwd, json_t *messages, rejoin_stop_reason *stop_reason) {
    reply got;
    json_t *tools = shell_describe();
    rejoin_status status = model_stream(&endpoint, work, messages, tools, &got);
    json_decref(tools);
    if (status != REJOIN_OK) return status;

    // The API refuses a call with no result, so a reply and its results are one record.
    json_t *more = json_pack("[O]", got.message), *calls = json_object_get(got.message, "tool_calls");
    for (size_t i = 0; status == REJOIN_OK && i < json_array_size(calls); i++) {
        json_t *call = json_array_get(calls, i), *result;
        status = shell_call(work, cwd, call, &result);
        if (status != REJOIN_OK) break;
        json_array_append_new(more, json_pack("{s:s,s:O,s:o}", "role", "tool", "tool_call_id",
                                              json_object_get(call, "id"), "content", result));
    }
    if (status == REJOIN_OK) status = remember(work, messages, more);
    if (!calls) *stop_reason = got.stop_reason;
    json_decref(more);
    json_decref(got.message);
    return status;
}

// Runs on the turn's own thread.
static rejoin_status converse(void *context, const rejoin_work *work, const rejoin_prompt *prompt,
                              rejoin_answer *answer) {
    rejoin_str text = rejoin_prompt_text(prompt);
    json_t *messages = json_array();
    json_t *question = json_pack("[{s:s,s:s%}]", "role", "user", "content", text.ptr, text.len);
    rejoin_status status = rejoin_context_history(context, REJOIN_FROM_START, recall, messages);
    if (status == REJOIN_OK) status = remember(work, messages, question);

    rejoin_stop_reason reason = REJOIN_STOP_MAX_TURN_REQUESTS;
    for (int i = 0; status == REJOIN_OK && reason == REJOIN_STOP_MAX_TURN_REQUESTS && i < REQUESTS_PER_TURN; i++) {
        status = step(work, rejoin_context_cwd(context), messages, &reason);
    }
    json_decref(question);
    json_decref(messages);
    return status == REJOIN_OK ? rejoin_answer_set_stop_reason(answer, reason) : status;
}

static void free_context(void *context) {
    rejoin_context_free(context);
}

static void on_prompt(void *state, const rejoin_context *context, const rejoin_prompt *prompt,
                      const rejoin_turn *turn) {
    (void)state, (void)prompt;
    rejoin_context *kept;
    if (rejoin_context_clone(context, &kept) == REJOIN_OK) rejoin_turn_start(turn, converse, kept, free_context);
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fprintf(stderr, "usage: %s URL MODEL DIRECTORY\n", argv[0]);
        return 2;
    }
    endpoint = (model){argv[1], argv[2], getenv("OPENAI_API_KEY")};
    rejoin_agent *agent = NULL;
    rejoin_config *config = NULL;
    rejoin_host *host = NULL;

    bool failed = (curl_global_init(CURL_GLOBAL_DEFAULT) && rejoin_fail(0, "cannot start libcurl"))
               || rejoin_agent_new("c-assistant", "1.0.0", on_prompt, NULL, NULL, &agent)
               || rejoin_config_new(&config)
               || rejoin_config_set_agent(config, agent)
               || rejoin_host_new(config, argv[3], &host)
               || rejoin_host_serve_and_close(host, 0, 1, NULL);
    if (failed) fprintf(stderr, "%s: %s\n", argv[0], rejoin_last_error());

    rejoin_host_free(host);
    rejoin_config_free(config);
    rejoin_agent_free(agent);
    // Abandoned work may still be using libcurl.
    if (rejoin_shutdown(2000) == REJOIN_OK) curl_global_cleanup();
    return failed;
}
