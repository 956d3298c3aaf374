// Child processes: a wrapped agent, and a turn's own.

#include <signal.h>
#include <sys/wait.h>

#include "support.h"

// An ACP agent that answers every prompt with $GREETING. A prompt of "quit" ends it.
static const char agent_script[] =
    "while read -r line; do\n"
    "  id=$(printf %s \"$line\" | sed -n 's/.*\"id\":\\(\"[^\"]*\"\\|[0-9]*\\).*/\\1/p')\n"
    "  case $line in\n"
    "  *'\"initialize\"'*) result='{\"protocolVersion\":1}' ;;\n"
    "  *session/new*) result='{\"sessionId\":\"s\"}' ;;\n"
    "  *'\"quit\"'*) exit 3 ;;\n"
    "  *session/prompt*) result='{\"stopReason\":\"end_turn\"}'\n"
    "    echo '{\"jsonrpc\":\"2.0\",\"method\":\"session/update\",\"params\":{\"sessionId\":\"s\",\"update\":"
    "{\"sessionUpdate\":\"agent_message_chunk\",\"content\":{\"type\":\"text\",\"text\":\"'$GREETING'\"}}}}' ;;\n"
    "  *) continue ;;\n"
    "  esac\n"
    "  echo '{\"jsonrpc\":\"2.0\",\"id\":'$id',\"result\":'$result'}'\n"
    "done\n";

static rejoin_config *command_config(const char *command) {
    rejoin_config *config;
    OK(rejoin_config_new(&config));
    OK(rejoin_config_set_command(config, S(command)));
    return config;
}

TEST(a_wrapped_command_answers_and_its_death_is_reported) {
    stage s;
    FILE *script = fopen("agent.sh", "w");
    CHECK(script && fputs(agent_script, script) >= 0 && fclose(script) == 0);
    open_stage(&s, command_config("{\"argv\":[\"sh\",\"agent.sh\"],\"env\":{\"GREETING\":\"ahoy\"}}"));
    rejoin_pending *pending = ask(&s, "hello");
    OK(rejoin_pending_wait(pending, REJOIN_FOREVER, NULL));
    rejoin_pending_free(pending);
    CHECK(journal_has(&s, "ahoy"));
    expect_failure(ask(&s, "quit"), REJOIN_ERR_AGENT_DOWN, "");
    close_stage(&s);
}

// Wherever the first use of the agent is, it must fail.
static void expect_no_start(const char *command, const char *words) {
    rejoin_host *host = NULL;
    rejoin_session *session = NULL;
    rejoin_config *config = command_config(command);
    CHECK(rejoin_host_new_in_memory(config, &host) || rejoin_session_new(host, "/", &session));
    CHECK(error_says(words));
    rejoin_host_free(host);
    rejoin_config_free(config);
}

TEST(a_command_that_cannot_start_is_an_error_and_raises_no_sigpipe) {
    rejoin_config *config = counter_config();
    EXPECT(REJOIN_ERR_INVALID, rejoin_config_set_command(config, S("{\"argv\":[]}")));
    CHECK(error_says("`argv`"));
    rejoin_config_free(config);
    CHECK(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
    expect_no_start("{\"argv\":[\"./missing\"]}", "missing");
    for (int i = 0; i < 10; i++) expect_no_start("{\"argv\":[\"true\"]}", "agent");
}

static int output[2], started, sleeper;

static rejoin_status run_processes(void *data, const rejoin_work *work, const rejoin_prompt *prompt,
                                   rejoin_answer *answer) {
    (void)data, (void)prompt, (void)answer;
    int pid, status;
    EXPECT(REJOIN_ERR_IO, rejoin_work_spawn(work, S("{\"argv\":[\"./missing\"]}"), -1, -1, -1, &pid));
    EXPECT(REJOIN_ERR_IO, rejoin_work_spawn(work, S("{\"argv\":[\"true\"]}"), -1, -2, -1, &pid));
    // This thread blocks SIGTERM, and its child must not.
    OK(rejoin_work_spawn(work, S("{\"argv\":[\"sleep\",\"100\"]}"), -1, -1, -1, &pid));
    CHECK(kill(pid, SIGTERM) == 0 && waitpid(pid, &status, 0) == pid);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM);

    const char *command = "{\"argv\":[\"sh\",\"-c\",\"echo $PWD$WORD${HOME-}; exec sleep 100\"],"
                          "\"cwd\":\"/\",\"env\":{\"WORD\":\"up\",\"HOME\":null}}";
    OK(rejoin_work_spawn(work, S(command), -1, output[1], -1, &sleeper));
    bump(&started);
    return rejoin_work_sleep(work, REJOIN_FOREVER);
}

TEST(a_turns_process_has_a_clean_signal_mask_and_dies_with_a_cancel) {
    stage s;
    char line[8] = "";
    int status;
    CHECK(pipe(output) == 0);
    open_working_stage(&s, run_processes);
    rejoin_pending *pending = ask(&s, "run");
    await_count(&started, 1);
    CHECK(read(output[0], line, sizeof line - 1) == 4 && strcmp(line, "/up\n") == 0);
    rejoin_pending_free(pending);
    CHECK(waitpid(sleeper, &status, 0) == sleeper && WIFSIGNALED(status));
    CHECK(close(output[0]) == 0 && close(output[1]) == 0);
    close_stage(&s);
}
