// The client, on a Unix socket and on a WebSocket. It is read only as a poll loop would read it.

#include <arpa/inet.h>
#include <sys/socket.h>

#include "support.h"

typedef struct {
    rejoin_event event;
    rejoin_record record;
    uint64_t id;
} found;

static rejoin_status poll_once(const rejoin_client *reader, found *next) {
    int descriptor;
    rejoin_status status;
    OK(rejoin_client_descriptor(reader, &descriptor));
    while ((status = rejoin_client_read(reader, 0, &next->event, &next->record, &next->id)) == REJOIN_ERR_TIMEOUT) {
        await_readable(descriptor);
    }
    return status;
}

static found poll_until(const rejoin_client *reader, rejoin_event wanted, const char *part) {
    found next;
    do OK(poll_once(reader, &next));
    while (next.event != wanted || !contains(next.record.payload, part));
    return next;
}

static uint64_t send_prompt(const rejoin_client *writer, const char *text) {
    rejoin_prompt *prompt;
    uint64_t id;
    OK(rejoin_prompt_new(S(text), &prompt));
    OK(rejoin_client_prompt(writer, prompt, &id));
    rejoin_prompt_free(prompt);
    return id;
}

static rejoin_client *follow(const char *address, const stage *s, const char *token) {
    char options[256];
    rejoin_client *follower;
    snprintf(options, sizeof options, "{\"sessionId\":\"%s\",\"token\":\"%s\"}", s->id, token);
    OK(rejoin_client_new(address, S(options), &follower));
    return follower;
}

TEST(a_client_prompts_decides_cancels_and_resumes_where_it_left_off) {
    stage s;
    rejoin_listener *listener;
    rejoin_client *c;
    open_stage(&s, counter_config());
    OK(rejoin_listener_new(s.host, "socket", &listener));
    CHECK(rejoin_listener_port(listener) == 0);
    OK(rejoin_client_new("socket", S("{\"cwd\":\"/\"}"), &c));
    EXPECT(REJOIN_ERR_STATE, rejoin_client_cancel(c));
    poll_until(c, REJOIN_EVENT_ATTACHED, "sessionId");

    EXPECT(REJOIN_ERR_NULL, rejoin_client_decide(c, 1, REJOIN_SELECTED, NULL));
    uint64_t prompt = send_prompt(c, "reset");
    OK(rejoin_client_decide(c, poll_until(c, REJOIN_EVENT_QUESTION, "toolCall").id, REJOIN_SELECTED, "allow"));
    poll_until(c, REJOIN_EVENT_RECORD, "count: 0");
    CHECK(poll_until(c, REJOIN_EVENT_ANSWER, "end_turn").id == prompt);
    send_prompt(c, "reset");
    OK(rejoin_client_decide(c, poll_until(c, REJOIN_EVENT_QUESTION, "toolCall").id, REJOIN_DENY, NULL));
    poll_until(c, REJOIN_EVENT_RECORD, "denied");
    prompt = send_prompt(c, "hold");
    poll_until(c, REJOIN_EVENT_RECORD, "in_progress");
    OK(rejoin_client_cancel(c));
    CHECK(poll_until(c, REJOIN_EVENT_ANSWER, "cancelled").id == prompt);

    char *position;
    send_prompt(c, "increment");
    uint64_t last = poll_until(c, REJOIN_EVENT_RECORD, "increment").record.offset;
    OK(rejoin_client_position(c, &position));
    rejoin_client_free(c);
    OK(rejoin_client_new("socket", S(position), &c));
    rejoin_string_free(position);
    CHECK(poll_until(c, REJOIN_EVENT_RECORD, "").record.offset == last + 1);
    poll_until(c, REJOIN_EVENT_RECORD, "end_turn");

    rejoin_listener_free(listener);
    poll_until(c, REJOIN_EVENT_DISCONNECTED, "");
    OK(rejoin_listener_new(s.host, "socket", &listener));
    poll_until(c, REJOIN_EVENT_CAUGHT_UP, "");
    send_prompt(c, "get");
    poll_until(c, REJOIN_EVENT_RECORD, "count: 1");
    rejoin_client_free(c);
    rejoin_listener_free(listener);
    close_stage(&s);
}

TEST(a_client_that_cannot_connect_says_why) {
    rejoin_client *c;
    found next;
    EXPECT(REJOIN_ERR_INVALID, rejoin_client_new("socket", S("{}"), &c));
    CHECK(error_says("`cwd`"));
    EXPECT(REJOIN_ERR_INVALID, rejoin_client_new("ftp://127.0.0.1", S("{\"cwd\":\"/\"}"), &c));
    OK(rejoin_client_new("missing", S("{\"cwd\":\"/\"}"), &c));
    EXPECT(REJOIN_ERR_IO, poll_once(c, &next));
    CHECK(error_says("connect to missing"));
    rejoin_client_free(c);
}

static rejoin_status admit_friends(void *user_data, const rejoin_access_request *request, rejoin_grant **grant) {
    (void)user_data;
    CHECK(request->transport == REJOIN_TRANSPORT_WEBSOCKET);
    if (!request->token || strcmp(request->token, "friend") != 0) return REJOIN_ERR_DENIED;
    return rejoin_grant_new(request->session_id, "ada", REJOIN_SCOPE_CONTROL, "test", grant);
}

// The HTTP status with which the listener answers a web page's handshake.
static int websocket_status(uint16_t port, const char *origin) {
    struct sockaddr_in address;
    memset(&address, 0, sizeof address);
    address.sin_family = AF_INET, address.sin_port = htons(port), address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    int page = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(page, (struct sockaddr *)&address, sizeof address) == 0);
    dprintf(page,
            "GET /acp HTTP/1.1\r\nHost: 127.0.0.1\r\nOrigin: %s\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
            "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n",
            origin);
    char head[13] = "";
    CHECK(recv(page, head, 12, MSG_WAITALL) == 12 && close(page) == 0);
    return atoi(head + 9);
}

TEST(a_websocket_admits_only_whom_its_own_policy_admits) {
    stage s;
    rejoin_config *access;
    rejoin_listener *listener;
    open_stage(&s, counter_config());
    OK(rejoin_config_new(&access));
    EXPECT(REJOIN_ERR_INVALID, rejoin_listener_new_websocket(s.host, "127.0.0.1:0", access, S("{}"), &listener));
    CHECK(error_says("policy"));
    OK(rejoin_config_set_policy(access, admit_friends, NULL, NULL));
    OK(rejoin_listener_new_websocket(s.host, "127.0.0.1:0", access, S("{\"origins\":[\"https://app.test\"]}"),
                                     &listener));
    rejoin_config_free(access);
    CHECK(websocket_status(rejoin_listener_port(listener), "https://app.test") == 101);
    CHECK(websocket_status(rejoin_listener_port(listener), "https://other.test") == 403);

    char url[64];
    found next;
    snprintf(url, sizeof url, "ws://127.0.0.1:%u", (unsigned)rejoin_listener_port(listener));
    rejoin_client *admitted = follow(url, &s, "friend"), *refused = follow(url, &s, "foe");
    EXPECT(REJOIN_ERR_DENIED, poll_once(refused, &next));
    poll_until(admitted, REJOIN_EVENT_CAUGHT_UP, "");
    send_prompt(admitted, "increment");
    poll_until(admitted, REJOIN_EVENT_ANSWER, "end_turn");
    expect_answer(ask(&s, "get"), "count: 1");

    OK(rejoin_host_delete(s.host, s.id));
    while (poll_once(admitted, &next) == REJOIN_OK) {}
    EXPECT(REJOIN_ERR_CLOSED, poll_once(admitted, &next));
    CHECK(error_says("deleted"));
    rejoin_client_free(admitted);
    rejoin_client_free(refused);
    rejoin_listener_free(listener);
    close_stage(&s);
}
