#include "support.h"

#include <poll.h>
#include <stdarg.h>
#include <sys/socket.h>

void check(bool holds, const char *what, const char *file, int line) {
    if (holds) return;
    fprintf(stderr, "\n%s:%d: %s (last error: %s)\n", file, line, what, rejoin_last_error());
    _exit(1);
}

void expect(rejoin_status wanted, rejoin_status got, const char *what, const char *file, int line) {
    if (got != wanted) fprintf(stderr, "\nwanted the status %d, got %d", wanted, got);
    check(got == wanted, what, file, line);
}

bool contains(rejoin_str text, const char *part) {
    for (size_t at = 0, len = strlen(part); at + len <= text.len; at++) {
        if (memcmp(text.ptr + at, part, len) == 0) return true;
    }
    return false;
}

bool error_says(const char *part) {
    return strstr(rejoin_last_error(), part) != NULL;
}

static pthread_mutex_t counters = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t bumped = PTHREAD_COND_INITIALIZER;

void bump(void *counter) {
    pthread_mutex_lock(&counters);
    ++*(int *)counter;
    pthread_cond_broadcast(&bumped);
    pthread_mutex_unlock(&counters);
}

int count_of(const int *counter) {
    pthread_mutex_lock(&counters);
    int count = *counter;
    pthread_mutex_unlock(&counters);
    return count;
}

void await_count(const int *counter, int wanted) {
    pthread_mutex_lock(&counters);
    while (*counter < wanted) pthread_cond_wait(&bumped, &counters);
    CHECK(*counter == wanted);
    pthread_mutex_unlock(&counters);
}

pthread_t spawn(void *(*run)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, run, argument) == 0);
    return thread;
}

void join(pthread_t thread) {
    CHECK(pthread_join(thread, NULL) == 0);
}

static bool polls_readable(int descriptor, int timeout) {
    struct pollfd waiting = {descriptor, POLLIN, 0};
    return poll(&waiting, 1, timeout) == 1 && !(waiting.revents & POLLNVAL);
}

bool is_readable(int descriptor) {
    return polls_readable(descriptor, 0);
}

void await_readable(int descriptor) {
    CHECK(polls_readable(descriptor, 60000));
}

rejoin_config *counter_config(void) {
    rejoin_config *config;
    OK(rejoin_config_new(&config));
    OK(rejoin_config_set_counter_agent(config));
    return config;
}

rejoin_config *agent_config(rejoin_agent *agent) {
    rejoin_config *config;
    OK(rejoin_config_new(&config));
    OK(rejoin_config_set_agent(config, agent));
    // A loaded machine must not turn a slow turn into an abandoned one.
    OK(rejoin_config_set_limit(config, "cancel_grace", 60000));
    rejoin_agent_free(agent);
    return config;
}

void open_stage(stage *s, rejoin_config *config) {
    OK(rejoin_host_new(config, "sessions", &s->host));
    rejoin_config_free(config);
    OK(rejoin_session_new(s->host, "/", &s->session));
    snprintf(s->id, sizeof s->id, "%s", rejoin_session_id(s->session));
}

static void free_context(void *context) {
    rejoin_context_free((rejoin_context *)context);
}

static void start_work(void *state, const rejoin_context *context, const rejoin_prompt *prompt,
                       const rejoin_turn *turn) {
    (void)prompt;
    rejoin_context *kept;
    OK(rejoin_context_clone(context, &kept));
    rejoin_turn_start(turn, ((stage *)state)->work, kept, free_context);
}

void open_working_stage(stage *s, rejoin_work_callback work) {
    s->work = work;
    open_stage(s, agent_config(new_agent(start_work, s)));
}

void close_stage(stage *s) {
    rejoin_session_free(s->session);
    rejoin_host_free(s->host);
}

rejoin_agent *new_agent(rejoin_prompt_callback callback, void *user_data) {
    rejoin_agent *agent;
    OK(rejoin_agent_new("test", "1", callback, user_data, NULL, &agent));
    return agent;
}

rejoin_pending *ask(const stage *s, const char *text) {
    rejoin_pending *pending;
    OK(rejoin_session_prompt_text(s->session, S(text), rejoin_approver_allow_all(), REJOIN_FOREVER, &pending));
    return pending;
}

void expect_answer(rejoin_pending *pending, const char *text) {
    rejoin_answer *answer;
    OK(rejoin_pending_wait(pending, REJOIN_FOREVER, &answer));
    CHECK(rejoin_str_is(rejoin_answer_text(answer), text));
    rejoin_answer_free(answer);
    rejoin_pending_free(pending);
}

void expect_failure(rejoin_pending *pending, rejoin_status status, const char *words) {
    EXPECT(status, rejoin_pending_wait(pending, REJOIN_FOREVER, NULL));
    CHECK(error_says(words));
    rejoin_pending_free(pending);
}

rejoin_subscription *subscribe(const stage *s, uint64_t from) {
    rejoin_subscription *subscription;
    OK(rejoin_subscription_new(s->host, s->id, from, NULL, &subscription));
    return subscription;
}

rejoin_record read_until(rejoin_subscription *subscription, const char *part) {
    rejoin_event event;
    rejoin_record record;
    do OK(rejoin_subscription_read(subscription, REJOIN_FOREVER, &event, &record));
    while (event != REJOIN_EVENT_RECORD || !contains(record.payload, part));
    return record;
}

void read_until_event(rejoin_subscription *subscription, rejoin_event wanted) {
    rejoin_event event;
    rejoin_record record;
    do OK(rejoin_subscription_read(subscription, REJOIN_FOREVER, &event, &record));
    while (event != wanted);
}

bool journal_has(const stage *s, const char *part) {
    rejoin_subscription *subscription = subscribe(s, REJOIN_FROM_START);
    rejoin_event event;
    rejoin_record record;
    do OK(rejoin_subscription_read(subscription, 0, &event, &record));
    while (event == REJOIN_EVENT_RECORD && !contains(record.payload, part) && !contains(record.meta, part));
    rejoin_subscription_free(subscription);
    return event == REJOIN_EVENT_RECORD;
}

static void *serve(void *argument) {
    client *c = (client *)argument;
    c->served = rejoin_host_serve(c->host, c->server_input, c->server_output, c->peer);
    return NULL;
}

static void start_serving(client *c, const rejoin_host *host, const rejoin_peer *peer) {
    c->host = host;
    c->peer = peer;
    c->thread = spawn(serve, c);
    say_hello(c);
}

void connect_pipes(client *c, const rejoin_host *host, const rejoin_peer *peer) {
    int up[2], down[2];
    CHECK(pipe(up) == 0 && pipe(down) == 0);
    c->server_input = up[0], c->to = up[1], c->from = down[0], c->server_output = down[1];
    start_serving(c, host, peer);
}

void connect_socket(client *c, const rejoin_host *host, const rejoin_peer *peer) {
    int pair[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    c->server_input = c->server_output = pair[0], c->to = c->from = pair[1];
    start_serving(c, host, peer);
}

void say_hello(client *c) {
    send_line(c, "{'jsonrpc':'2.0','id':'hello','method':'initialize','params':{'protocolVersion':1,"
                 "'clientCapabilities':{'fs':{'readTextFile':true}}}}");
    await_line(c, "protocolVersion");
}

// Single quotes stand for double ones.
void send_line(client *c, const char *format, ...) {
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    int len = vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    CHECK(len < (int)sizeof line);
    for (char *quote = line; (quote = strchr(quote, '\''));) *quote = '"';
    line[len++] = '\n';
    CHECK(write(c->to, line, (size_t)len) == len);
}

void send_request(client *c, int id, const char *method, const char *session_id, const char *more) {
    send_line(c, "{'jsonrpc':'2.0','id':%d,'method':'%s','params':{'sessionId':'%s'%s}}", id, method, session_id, more);
}

const char *await_line(client *c, const char *part) {
    do {
        size_t len = 0;
        do CHECK(len + 1 < sizeof c->line && read(c->from, c->line + len, 1) == 1);
        while (c->line[len++] != '\n');
        c->line[len] = '\0';
    } while (!strstr(c->line, part));
    return c->line;
}

void await_served(client *c) {
    join(c->thread);
    OK(c->served);
    CHECK(close(c->server_input) == 0);
    if (c->server_output != c->server_input) CHECK(close(c->server_output) == 0);
    if (c->to != -1) close(c->to);
    if (c->from != -1 && c->from != c->to) close(c->from);
}

void disconnect(client *c) {
    close(c->to);
    if (c->from == c->to) c->from = -1;
    c->to = -1;
    await_served(c);
}
