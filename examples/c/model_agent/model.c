#include "model.h"

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>

enum { LINE_BYTES = 256 << 10, REPLY_BYTES = 64 << 20, CALLS_PER_REPLY = 64, REQUEST_SECONDS = 600 };

typedef struct {
    const rejoin_work *work;
    CURL *request;
    reply reply;
    rejoin_status status;
    bool is_finished;
    size_t received, line_length;
    char line[LINE_BYTES];
} stream;

// The API sends every string in pieces.
static rejoin_status extend(json_t *object, const char *key, const json_t *piece) {
    if (!json_is_string(piece)) return REJOIN_OK;
    const char *before = json_string_value(json_object_get(object, key));
    json_t *joined = json_sprintf("%s%s", before ? before : "", json_string_value(piece));
    return json_object_set_new(object, key, joined) ? rejoin_fail(0, "out of memory") : REJOIN_OK;
}

static rejoin_status extend_call(json_t *calls, const json_t *piece) {
    size_t index = (size_t)json_integer_value(json_object_get(piece, "index"));
    if (index > json_array_size(calls) || index >= CALLS_PER_REPLY) {
        return rejoin_fail(0, "the model sent too many tool calls, or sent them out of order");
    }
    if (index == json_array_size(calls)) {
        json_array_append_new(calls, json_pack("{s:s,s:s,s:{s:s,s:s}}", "id", "", "type", "function", "function",
                                               "name", "", "arguments", ""));
    }
    json_t *call = json_array_get(calls, index), *function = json_object_get(call, "function");
    const json_t *more = json_object_get(piece, "function");
    rejoin_status status = extend(call, "id", json_object_get(piece, "id"));
    if (status == REJOIN_OK) status = extend(function, "name", json_object_get(more, "name"));
    if (status == REJOIN_OK) status = extend(function, "arguments", json_object_get(more, "arguments"));
    return status;
}

static rejoin_status take_chunk(stream *s, const json_t *chunk) {
    const char *error = json_string_value(json_object_get(json_object_get(chunk, "error"), "message"));
    if (error) return rejoin_fail(0, error);

    const json_t *choice = json_array_get(json_object_get(chunk, "choices"), 0);
    const json_t *delta = json_object_get(choice, "delta"), *text = json_object_get(delta, "content");
    rejoin_status status = extend(s->reply.message, "content", text);
    if (status == REJOIN_OK && json_string_length(text) > 0) {
        status = rejoin_work_say(s->work, rejoin_cstr(json_string_value(text)));
    }
    const json_t *pieces = json_object_get(delta, "tool_calls");
    for (size_t i = 0; status == REJOIN_OK && i < json_array_size(pieces); i++) {
        status = extend_call(json_object_get(s->reply.message, "tool_calls"), json_array_get(pieces, i));
    }
    const char *finish = json_string_value(json_object_get(choice, "finish_reason"));
    if (finish) s->is_finished = true;
    if (finish && strcmp(finish, "length") == 0) s->reply.stop_reason = REJOIN_STOP_MAX_TOKENS;
    return status;
}

// One line of server-sent events.
static rejoin_status take_line(stream *s) {
    if (strncmp(s->line, "data:", 5) != 0) return REJOIN_OK;
    const char *data = s->line + 5 + strspn(s->line + 5, " ");
    if (strncmp(data, "[DONE]", 6) == 0) return REJOIN_OK;
    json_t *chunk = json_loads(data, 0, NULL);
    rejoin_status status = chunk ? take_chunk(s, chunk) : rejoin_fail(0, "the model sent an event that is not JSON");
    json_decref(chunk);
    return status;
}

static long http_status(const stream *s) {
    long code = 0;
    curl_easy_getinfo(s->request, CURLINFO_RESPONSE_CODE, &code);
    return code;
}

// A read may end anywhere, even inside a character, so only whole lines are parsed.
static size_t take_bytes(char *bytes, size_t one, size_t count, void *data) {
    stream *s = data;
    (void)one;
    if ((s->received += count) > REPLY_BYTES) s->status = rejoin_fail(0, "the model's reply is too long");
    // An error's body is kept whole, for the message.
    bool is_events = http_status(s) == 200;
    for (size_t i = 0; i < count && s->status == REJOIN_OK; i++) {
        if (bytes[i] == '\n' && is_events) {
            s->line[s->line_length] = '\0';
            s->line_length = 0;
            s->status = take_line(s);
        } else if (s->line_length + 1 < LINE_BYTES) {
            s->line[s->line_length++] = bytes[i];
        } else {
            s->status = rejoin_fail(0, "the model sent a line that is too long");
        }
    }
    return s->status == REJOIN_OK ? count : 0;
}

static rejoin_status check_ending(const stream *s, CURLcode result) {
    char why[512];
    if (result != CURLE_OK) {
        snprintf(why, sizeof why, "the request to the model failed: %s", curl_easy_strerror(result));
    } else if (http_status(s) != 200) {
        json_t *body = json_loadb(s->line, s->line_length, 0, NULL);
        const char *message = json_string_value(json_object_get(json_object_get(body, "error"), "message"));
        bool fits = message && strlen(message) < 400;
        snprintf(why, sizeof why, "the model answered HTTP %ld: %.400s", http_status(s), fits ? message : "no reason");
        json_decref(body);
    } else if (!s->is_finished) {
        snprintf(why, sizeof why, "the model's reply was cut short");
    } else {
        return REJOIN_OK;
    }
    return rejoin_fail(0, why);
}

static void wake(void *transfers) {
    curl_multi_wakeup(transfers);
}

static rejoin_status transfer(stream *s) {
    CURLM *transfers = curl_multi_init();
    if (!transfers) return rejoin_fail(0, "out of memory");
    rejoin_cancel_guard *guard;
    s->status = rejoin_work_on_cancel_scoped(s->work, wake, transfers, &guard);
    CURLMcode error = curl_multi_add_handle(transfers, s->request);
    for (int running = 1; running && !error && s->status == REJOIN_OK;) {
        error = curl_multi_perform(transfers, &running);
        if (running && !error) error = curl_multi_poll(transfers, NULL, 0, REQUEST_SECONDS * 1000, NULL);
        if (s->status == REJOIN_OK) s->status = rejoin_work_check(s->work);
    }
    if (s->status == REJOIN_OK) {
        int left;
        const CURLMsg *done = curl_multi_info_read(transfers, &left);
        s->status = done ? check_ending(s, done->data.result) : rejoin_fail(0, curl_multi_strerror(error));
    }
    // First, so that the hook cannot use `transfers` once that is gone.
    rejoin_cancel_guard_free(guard);
    curl_multi_remove_handle(transfers, s->request);
    curl_multi_cleanup(transfers);
    return s->status;
}

static rejoin_status post(const model *endpoint, const char *body, stream *s) {
    struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
    curl_easy_setopt(s->request, CURLOPT_URL, endpoint->url);
    curl_easy_setopt(s->request, CURLOPT_HTTPHEADER, headers);
    if (endpoint->key_or_null) {
        curl_easy_setopt(s->request, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(s->request, CURLOPT_XOAUTH2_BEARER, endpoint->key_or_null);
    }
    curl_easy_setopt(s->request, CURLOPT_POSTFIELDS, body);
    curl_easy_setopt(s->request, CURLOPT_WRITEFUNCTION, take_bytes);
    curl_easy_setopt(s->request, CURLOPT_WRITEDATA, s);
    curl_easy_setopt(s->request, CURLOPT_TIMEOUT, (long)REQUEST_SECONDS);
    curl_easy_setopt(s->request, CURLOPT_NOSIGNAL, 1L);
    rejoin_status status = transfer(s);
    curl_slist_free_all(headers);
    return status;
}

rejoin_status model_stream(const model *endpoint, const rejoin_work *work, json_t *messages, json_t *tools,
                           reply *out) {
    stream *s = calloc(1, sizeof *s);
    if (!s) return rejoin_fail(0, "out of memory");
    s->work = work;
    s->request = curl_easy_init();
    s->reply.message = json_pack("{s:s,s:s,s:[]}", "role", "assistant", "content", "", "tool_calls");
    s->reply.stop_reason = REJOIN_STOP_END_TURN;
    json_t *fields = json_pack("{s:s,s:b,s:O,s:O}", "model", endpoint->name, "stream", 1, "messages", messages,
                               "tools", tools);
    char *body = json_dumps(fields, JSON_COMPACT);

    bool is_ready = body && s->request && s->reply.message;
    rejoin_status status = is_ready ? post(endpoint, body, s) : rejoin_fail(0, "out of memory");
    // The API refuses an empty list.
    if (json_array_size(json_object_get(s->reply.message, "tool_calls")) == 0) {
        json_object_del(s->reply.message, "tool_calls");
    }
    if (status == REJOIN_OK) *out = s->reply;
    else json_decref(s->reply.message);

    curl_easy_cleanup(s->request);
    free(body);
    json_decref(fields);
    free(s);
    return status;
}
