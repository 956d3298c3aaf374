#define _GNU_SOURCE  // For pipe2.

#include "shell.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { OUTPUT_BYTES = 16 << 10 };

typedef struct {
    const rejoin_work *work;
    const char *command_line;
    json_t *output;
} job;

json_t *shell_describe(void) {
    return json_loads("[{\"type\": \"function\", \"function\": {"
                      "  \"name\": \"shell\","
                      "  \"description\": \"Runs a shell command in the project's folder.\","
                      "  \"parameters\": {\"type\": \"object\", \"required\": [\"command\"],"
                      "                   \"properties\": {\"command\": {\"type\": \"string\"}}}}}]",
                      0, NULL);
}

// JSON holds only UTF-8, so other output is reduced to ASCII.
static json_t *describe_output(char *text, size_t length, int wait_status) {
    json_t *valid = json_stringn(text, length);
    for (size_t i = 0; i < length; i++) {
        if (text[i] == '\0' || (!valid && (unsigned char)text[i] > 127)) text[i] = '?';
    }
    json_decref(valid);
    int code = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
    return json_sprintf("%.*s(exit status %d)", (int)length, text, code);
}

static rejoin_status run(void *data, rejoin_tool_output *output) {
    job *j = data;
    int ends[2], pid, wait_status = 0;
    if (pipe2(ends, O_CLOEXEC) != 0) return rejoin_fail(0, "cannot make a pipe");
    // A cancel kills what is started this way, which ends the read below.
    rejoin_status status = rejoin_work_spawn(j->work, rejoin_cstr(j->command_line), -1, ends[1], ends[1], &pid);
    close(ends[1]);
    char text[OUTPUT_BYTES];
    size_t length = 0;
    for (ssize_t got; length < sizeof text && (got = read(ends[0], text + length, sizeof text - length)) > 0;) {
        length += (size_t)got;
    }
    close(ends[0]);
    if (status != REJOIN_OK) return status;
    waitpid(pid, &wait_status, 0);
    j->output = describe_output(text, length, wait_status);
    return rejoin_tool_output_write(output, rejoin_cstr(json_string_value(j->output)));
}

static rejoin_status ask_and_run(const rejoin_work *work, const char *cwd, const char *command, json_t **result) {
    json_t *fields = json_pack("{s:[s,s,s],s:s}", "argv", "sh", "-c", command, "cwd", cwd);
    char *command_line = json_dumps(fields, JSON_COMPACT);
    job j = {work, command_line, NULL};

    rejoin_tool_call *question;
    rejoin_status status = rejoin_tool_call_new(rejoin_cstr(command), true, &question);
    if (status == REJOIN_OK) status = rejoin_tool_call_set_field(question, "kind", rejoin_cstr("\"execute\""));
    if (status == REJOIN_OK) status = rejoin_work_tool(work, question, run, &j);
    if (status == REJOIN_OK) {
        *result = json_incref(j.output);
    } else if (status == REJOIN_ERR_NOT_ALLOWED || status == REJOIN_ERR_FAILED) {
        *result = json_string(status == REJOIN_ERR_FAILED ? rejoin_last_error() : "The user did not allow it.");
        status = REJOIN_OK;
    }
    rejoin_tool_call_free(question);
    json_decref(j.output);
    free(command_line);
    json_decref(fields);
    return status;
}

rejoin_status shell_call(const rejoin_work *work, const char *cwd, const json_t *call, json_t **result) {
    const json_t *function = json_object_get(call, "function");
    rejoin_str name = rejoin_cstr(json_string_value(json_object_get(function, "name")));
    json_t *arguments = json_loads(json_string_value(json_object_get(function, "arguments")), 0, NULL);
    const char *command = json_string_value(json_object_get(arguments, "command"));

    rejoin_status status = REJOIN_OK;
    if (command && rejoin_str_is(name, "shell")) status = ask_and_run(work, cwd, command, result);
    else *result = json_string("The only tool is `shell`, and it needs a `command`.");
    json_decref(arguments);
    return status;
}
