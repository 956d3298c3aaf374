// ACP over descriptors and Unix sockets. SIGPIPE keeps its default action, which would end the tests.

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "support.h"

#define LOAD ",'cwd':'/','mcpServers':[]"

static void send_prompt(client *c, const stage *s, const char *text) {
    char more[256];
    snprintf(more, sizeof more, ",'prompt':[{'type':'text','text':'%s'}]", text);
    send_request(c, 1, "session/load", s->id, LOAD);
    CHECK(strstr(await_line(c, "\"id\":1,"), "result") != NULL);
    send_request(c, 2, "session/prompt", s->id, more);
}

static void expect_increment(client *c, const stage *s, const char *count) {
    send_prompt(c, s, "increment");
    await_line(c, count);
    await_line(c, "end_turn");
}

TEST(a_client_is_served_on_pipes_on_a_socket_and_on_a_listener) {
    stage s;
    client c;
    open_stage(&s, counter_config());
    connect_pipes(&c, s.host, NULL);
    expect_increment(&c, &s, "count: 1");
    disconnect(&c);

    connect_socket(&c, s.host, NULL);
    CHECK(fcntl(c.server_input, F_SETFL, O_NONBLOCK) == 0);
    expect_increment(&c, &s, "count: 2");
    disconnect(&c);

    rejoin_listener *listener;
    OK(rejoin_listener_new(s.host, "socket", &listener));
    struct sockaddr_un address;
    memset(&address, 0, sizeof address);
    address.sun_family = AF_UNIX;
    strcpy(address.sun_path, "socket");
    c.to = c.from = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(connect(c.to, (struct sockaddr *)&address, sizeof address) == 0);
    say_hello(&c);
    expect_increment(&c, &s, "count: 3");
    send_prompt(&c, &s, "stream 2000");
    close(c.to);
    close_stage(&s);
    rejoin_listener_free(listener);
    CHECK(access("socket", F_OK) != 0);
}

TEST(a_vanished_peer_raises_no_sigpipe_and_its_turn_goes_on) {
    CHECK(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
    for (int on_pipes = 0; on_pipes < 2; on_pipes++) {
        stage s;
        client c;
        open_stage(&s, counter_config());
        rejoin_subscription *subscription = subscribe(&s, REJOIN_FROM_TIP);
        (on_pipes ? connect_pipes : connect_socket)(&c, s.host, NULL);
        send_prompt(&c, &s, "stream 5 20");
        // Only the reading half goes, so the server cannot learn of it but by writing.
        if (on_pipes) close(c.from), c.from = -1;
        else CHECK(shutdown(c.from, SHUT_RD) == 0);
        read_until(subscription, "end_turn");
        OK(rejoin_pending_detach(ask(&s, "get")));
        await_served(&c);
        rejoin_subscription_free(subscription);
        close_stage(&s);
    }
}

TEST(closing_the_host_ends_a_serve_and_leaves_its_input_unread) {
    stage s;
    client c;
    open_stage(&s, counter_config());
    connect_pipes(&c, s.host, NULL);
    int input = dup(c.server_input), to = dup(c.to);
    OK(rejoin_host_close(s.host));
    await_served(&c);
    char byte;
    CHECK(write(to, "x", 1) == 1 && read(input, &byte, 1) == 1 && close(input) == 0);
    // No copy of the reading end is left open.
    struct pollfd writing = {to, POLLOUT, 0};
    CHECK(poll(&writing, 1, 0) == 1 && (writing.revents & POLLERR));
    close(to);
    close_stage(&s);
}

TEST(closing_the_host_ends_a_serve_whose_client_has_stopped_reading) {
    for (int on_pipes = 0; on_pipes < 2; on_pipes++) {
        stage s;
        client c;
        open_stage(&s, counter_config());
        rejoin_subscription *subscription = subscribe(&s, REJOIN_FROM_TIP);
        (on_pipes ? connect_pipes : connect_socket)(&c, s.host, NULL);
        send_prompt(&c, &s, "stream 10000");
        read_until(subscription, "end_turn");
        OK(rejoin_host_close(s.host));
        await_served(&c);
        rejoin_subscription_free(subscription);
        close_stage(&s);
    }
}

TEST(a_descriptor_that_is_not_open_is_an_error) {
    rejoin_host *host;
    OK(rejoin_host_new_in_memory(NULL, &host));
    EXPECT(REJOIN_ERR_IO, rejoin_host_serve(host, -1, 1, NULL));
    CHECK(error_says("`input`"));
    int closed = dup(1);
    close(closed);
    EXPECT(REJOIN_ERR_IO, rejoin_host_serve_and_close(host, 1, closed, NULL));
    CHECK(error_says("`output`"));
    rejoin_host_free(host);
}

static rejoin_status read_file(void *data, const rejoin_work *work, const rejoin_prompt *prompt,
                               rejoin_answer *answer) {
    (void)data, (void)prompt;
    char *result;
    EXPECT(REJOIN_ERR_NO_CLIENT, rejoin_work_request(work, "terminal/create", S("{}"), &result));
    OK(rejoin_work_request(work, "fs/read_text_file", S("{\"path\":\"/notes\"}"), &result));
    OK(rejoin_answer_set_text(answer, S(result)));
    rejoin_string_free(result);
    return REJOIN_OK;
}

static void start_reading(void *state, const rejoin_context *context, const rejoin_prompt *prompt,
                          const rejoin_turn *turn) {
    (void)state, (void)prompt;
    char *settings, *setup;
    OK(rejoin_context_settings(context, &settings));
    OK(rejoin_context_setup(context, &setup));
    CHECK(strstr(settings, "careful") && strstr(setup, "mcpServers"));
    rejoin_string_free(settings);
    rejoin_string_free(setup);
    OK(rejoin_turn_start(turn, read_file, NULL, NULL));
}

static void set_mode(void *state, const rejoin_context *context, const rejoin_call *call) {
    (void)state;
    CHECK(rejoin_str_is(rejoin_call_method(call), "session/set_mode") && contains(rejoin_call_params(call), "careful"));
    OK(rejoin_context_set_settings(context, S("{\"modes\":{\"currentModeId\":\"careful\",\"availableModes\":[]}}")));
    EXPECT(REJOIN_ERR_INVALID, rejoin_call_respond(call, S("{")));
    OK(rejoin_call_respond(call, S("{\"set\":true}")));
    EXPECT(REJOIN_ERR_STATE, rejoin_call_fail(call, -32603, "twice"));
}

static void refuse_login(void *user_data, const rejoin_call *call) {
    (void)user_data;
    OK(rejoin_call_fail(call, -32000, "wrong key"));
}

TEST(an_agent_and_its_client_call_each_other) {
    stage s;
    client c;
    rejoin_agent *agent = new_agent(start_reading, NULL);
    OK(rejoin_agent_set_field(agent, "authMethods", S("[{\"id\":\"key\",\"name\":\"A key\"}]")));
    OK(rejoin_agent_set_call_callback(agent, set_mode));
    OK(rejoin_agent_set_host_call_callback(agent, refuse_login));
    open_stage(&s, agent_config(agent));
    connect_socket(&c, s.host, NULL);
    CHECK(strstr(c.line, "A key") != NULL);
    send_line(&c, "{'jsonrpc':'2.0','id':8,'method':'authenticate','params':{'methodId':'key'}}");
    CHECK(strstr(await_line(&c, "\"id\":8,"), "wrong key") != NULL);
    send_request(&c, 9, "session/set_mode", s.id, ",'modeId':'careful'");
    CHECK(strstr(await_line(&c, "\"id\":9,"), "\"set\":true") != NULL);

    send_prompt(&c, &s, "read");
    int id = atoi(strstr(await_line(&c, "fs/read_text_file"), "\"id\":") + 5);
    send_line(&c, "{'jsonrpc':'2.0','id':%d,'result':{'content':'milk'}}", id);
    await_line(&c, "milk");
    await_line(&c, "end_turn");
    disconnect(&c);
    close_stage(&s);
}

TEST(version_2_is_spoken_to_a_client_that_asks_if_it_is_offered) {
    stage s;
    client c;
    rejoin_config *config = counter_config();
    OK(rejoin_config_set_acp_v2(config, true));
    open_stage(&s, config);
    rejoin_listener *listener;
    OK(rejoin_listener_new(s.host, "socket-2", &listener));
    struct sockaddr_un address;
    memset(&address, 0, sizeof address);
    address.sun_family = AF_UNIX;
    strcpy(address.sun_path, "socket-2");
    memset(&c, 0, sizeof c);
    c.to = c.from = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(connect(c.to, (struct sockaddr *)&address, sizeof address) == 0);
    send_line(&c, "{'jsonrpc':'2.0','id':0,'method':'initialize','params':{'protocolVersion':2,"
                  "'info':{'name':'c','version':'1'}}}");
    await_line(&c, "\"protocolVersion\":2");
    send_request(&c, 1, "session/resume", s.id, LOAD);
    await_line(&c, "state_update");
    close(c.to);
    rejoin_listener_free(listener);
    close_stage(&s);
}
