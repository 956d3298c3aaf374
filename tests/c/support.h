// What the C tests share. They are written in the common subset of C99 and C++, and are built as both.
#ifndef SUPPORT_H
#define SUPPORT_H

#include <pthread.h>
#include <rejoin.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// `.ci/c-api` collects the tests by these macros.
#define TEST(claim) void claim(void)
// A test that changes its whole process gets a fresh one.
#define TEST_ALONE(claim) void claim(void)

#define CHECK(holds) check(holds, #holds, __FILE__, __LINE__)
#define EXPECT(wanted, call) expect(wanted, call, #call, __FILE__, __LINE__)
#define OK(call) EXPECT(REJOIN_OK, call)
#define S(text) rejoin_cstr(text)

void check(bool holds, const char *what, const char *file, int line);
void expect(rejoin_status wanted, rejoin_status got, const char *what, const char *file, int line);
bool contains(rejoin_str text, const char *part);
bool error_says(const char *part);

// Orders threads. All counters share one lock, so a counter is a plain int.
void bump(void *counter);
int count_of(const int *counter);
void await_count(const int *counter, int wanted);
pthread_t spawn(void *(*run)(void *), void *argument);
void join(pthread_t thread);
bool is_readable(int descriptor);
void await_readable(int descriptor);

// A host with one session. The directory of the running test is its own, and starts out empty.
typedef struct {
    rejoin_host *host;
    rejoin_session *session;
    char id[129];
    rejoin_work_callback work;
} stage;

rejoin_config *counter_config(void);
// These two free `agent` and `config`.
rejoin_config *agent_config(rejoin_agent *agent);
void open_stage(stage *s, rejoin_config *config);
// Its agent runs `work` for each prompt, with the agent's context as the user data.
void open_working_stage(stage *s, rejoin_work_callback work);
void close_stage(stage *s);

rejoin_agent *new_agent(rejoin_prompt_callback callback, void *user_data);
rejoin_pending *ask(const stage *s, const char *text);
// These two free `pending`.
void expect_answer(rejoin_pending *pending, const char *text);
void expect_failure(rejoin_pending *pending, rejoin_status status, const char *words);
rejoin_subscription *subscribe(const stage *s, uint64_t from);
rejoin_record read_until(rejoin_subscription *subscription, const char *part);
void read_until_event(rejoin_subscription *subscription, rejoin_event wanted);
bool journal_has(const stage *s, const char *part);

// An ACP client, and the thread that serves it if it is not on a listener.
typedef struct {
    int to, from, server_input, server_output;
    const rejoin_host *host;
    const rejoin_peer *peer;
    pthread_t thread;
    rejoin_status served;
    char line[8192];
} client;

void connect_pipes(client *c, const rejoin_host *host, const rejoin_peer *peer);
void connect_socket(client *c, const rejoin_host *host, const rejoin_peer *peer);
void say_hello(client *c);
void send_line(client *c, const char *format, ...);
// Sends a request that names the session. `more` is "" or further params with a leading comma.
void send_request(client *c, int id, const char *method, const char *session_id, const char *more);
const char *await_line(client *c, const char *part);
// Waits for the serving call to return, and closes every descriptor.
void await_served(client *c);
void disconnect(client *c);

#endif
