// An ACP agent on standard input and output. It repeats each prompt word by word, and numbers its turns across
// restarts.
//
//     cc agent.c $(pkg-config --cflags --libs rejoin) -o agent && ./agent [DIRECTORY]

#include <rejoin.h>
#include <stdio.h>
#include <stdlib.h>

// Runs on the turn's own thread. After a cancel each call fails, and passing that status on ends the work.
static rejoin_status repeat(void *number, const rejoin_work *work, const rejoin_prompt *prompt, rejoin_answer *answer) {
    rejoin_str text = rejoin_prompt_text(prompt);
    for (size_t start = 0, end = 1; end <= text.len; end++) {
        if (end < text.len && text.ptr[end - 1] != ' ') continue;
        rejoin_status status = rejoin_work_say(work, rejoin_strn(text.ptr + start, end - start));
        if (status == REJOIN_OK) status = rejoin_work_sleep(work, 20);
        if (status != REJOIN_OK) return status;
        start = end;
    }
    char ending[32];
    snprintf(ending, sizeof ending, " (turn %lu)", *(unsigned long *)number);
    return rejoin_answer_set_text(answer, rejoin_cstr(ending));
}

// The count lives in the session's journal, as a record of our own kind.
static rejoin_status count_turn(const rejoin_context *context, unsigned long *number) {
    rejoin_str kind = rejoin_cstr("echo.turns");
    char digits[24] = "0";
    rejoin_record *latest;
    rejoin_status status = rejoin_context_latest(context, kind, &latest);
    if (status != REJOIN_OK) return status;
    if (latest) snprintf(digits, sizeof digits, "%.*s", (int)latest->payload.len, latest->payload.ptr);
    rejoin_record_free(latest);

    *number = strtoul(digits, NULL, 10) + 1;
    snprintf(digits, sizeof digits, "%lu", *number);
    return rejoin_context_append(context, kind, rejoin_cstr(digits), NULL);
}

// Runs on the session's thread, so it leaves the slow part to `repeat`.
static void on_prompt(void *state, const rejoin_context *context, const rejoin_prompt *prompt,
                      const rejoin_turn *turn) {
    (void)state, (void)prompt;
    unsigned long *number = (unsigned long *)malloc(sizeof *number);
    if (number && count_turn(context, number) == REJOIN_OK) {
        rejoin_turn_start(turn, repeat, number, free);
    } else {
        rejoin_turn_fail(turn, 0, number ? rejoin_last_error() : "out of memory");
        free(number);
    }
}

int main(int argc, char **argv) {
    rejoin_agent *agent = NULL;
    rejoin_config *config = NULL;
    rejoin_host *host = NULL;

    bool failed = rejoin_agent_new("c-echo", "1.0.0", on_prompt, NULL, NULL, &agent)
               || rejoin_config_new(&config)
               || rejoin_config_set_agent(config, agent)
               || rejoin_host_new(config, argc > 1 ? argv[1] : "sessions", &host)
               || rejoin_host_serve_and_close(host, 0, 1, NULL);
    if (failed) fprintf(stderr, "agent: %s\n", rejoin_last_error());

    rejoin_host_free(host);
    rejoin_config_free(config);
    rejoin_agent_free(agent);
    return failed;
}
