// One epoll thread serves many sessions by one descriptor. It creates and subscribes to each, then prompts each,
// answers the agent's questions and reads the feed. No call in the loop waits for the disk.
//
//     cc loop.c $(pkg-config --cflags --libs rejoin) -o loop && ./loop [SESSIONS [DIRECTORY]]

#include <errno.h>
#include <rejoin.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

// A turn's work has a thread while it runs, so the loop keeps only this many sessions busy.
#define BUSY 8
// Other descriptors get their turn after this many events.
#define EVENTS_PER_ROUND 256

typedef struct {
    rejoin_session *session;
    rejoin_subscription *reader;
    rejoin_pending *turn;
} conversation;

// A conversation's index is the tag of all that is done for it.
static conversation *conversations;
static rejoin_queue *queue;
static size_t total, created, attached, prompted, answered, completed, questions, ended;

static void must(rejoin_status status) {
    if (status == REJOIN_OK) return;
    fprintf(stderr, "loop: %s\n", rejoin_last_error());
    exit(1);
}

static bool has(rejoin_str text, const char *part) {
    for (size_t at = 0, len = strlen(part); at + len <= text.len; at++) {
        if (memcmp(text.ptr + at, part, len) == 0) return true;
    }
    return false;
}

static rejoin_status deploy(void *data, const rejoin_work *work, const rejoin_prompt *prompt, rejoin_answer *answer) {
    (void)data, (void)prompt;
    rejoin_tool_call *call;
    rejoin_status status = rejoin_tool_call_new(rejoin_cstr("deploy"), true, &call);
    if (status == REJOIN_OK) status = rejoin_work_approve(work, call, NULL);
    rejoin_tool_call_free(call);
    return status == REJOIN_OK ? rejoin_answer_set_text(answer, rejoin_cstr("deployed")) : status;
}

static void on_prompt(void *state, const rejoin_context *context, const rejoin_prompt *prompt,
                      const rejoin_turn *turn) {
    (void)state, (void)context;
    if (rejoin_str_is(rejoin_prompt_text(prompt), "deploy")) {
        rejoin_turn_start(turn, deploy, NULL, NULL);
    } else {
        rejoin_turn_answer_text(turn, rejoin_prompt_text(prompt));
    }
}

static void start_more(void) {
    for (; created < total && created - attached < BUSY; created++) {
        must(rejoin_queue_call(queue, "create", rejoin_cstr("{\"cwd\":\"/\"}"), created));
    }
    for (; attached == total && prompted < total && prompted - answered < BUSY; prompted++) {
        rejoin_prompt *prompt;
        must(rejoin_prompt_new(rejoin_cstr(prompted % 100 ? "hello" : "deploy"), &prompt));
        must(rejoin_queue_prompt(queue, conversations[prompted].session, prompt, rejoin_approver_ask_clients(),
                                 REJOIN_FOREVER, prompted));
        rejoin_prompt_free(prompt);
    }
}

// One read is enough: the queue tells of the subscription again if there may be more.
static void read_some(const rejoin_subscription *reader) {
    rejoin_record records[64];
    rejoin_event event;
    size_t count;
    rejoin_status status = rejoin_subscription_read_batch(reader, 0, &event, records, 64, &count);
    if (status == REJOIN_ERR_TIMEOUT) return;
    must(status);
    for (size_t i = 0; i < count; i++) completed += rejoin_str_is(records[i].kind, "turn_completed");
    if (event == REJOIN_EVENT_ATTACHED) attached++;
    if (event == REJOIN_EVENT_QUESTION) {
        rejoin_question *question;
        must(rejoin_subscription_take_question(reader, &question));
        must(rejoin_question_decide(question, REJOIN_ALLOW));
        rejoin_question_free(question);
        questions++;
    }
}

static void handle(const rejoin_queue_event *event) {
    conversation *own = &conversations[event->tag];
    if (event->status != REJOIN_OK) {
        fprintf(stderr, "loop: %.*s\n", (int)event->error.len, event->error.ptr);
        exit(1);
    }
    switch (event->event) {
    case REJOIN_EVENT_RESULT:
        own->session = event->session;
        must(rejoin_queue_subscribe(queue, rejoin_session_id(own->session), REJOIN_FROM_START, NULL, event->tag,
                                    &own->reader));
        break;
    case REJOIN_EVENT_READABLE:
        read_some(own->reader);
        break;
    case REJOIN_EVENT_ACCEPTED:  // The prompt is on disk, so a service would acknowledge it now.
        own->turn = event->pending;
        break;
    case REJOIN_EVENT_ANSWER:
        must(rejoin_pending_wait(own->turn, 0, NULL));
        rejoin_pending_free(own->turn);
        answered++;
        break;
    case REJOIN_EVENT_FEED:
        ended += has(event->json, "\"turn_ended\"");
        break;
    }
}

static void serve(int descriptor) {
    struct epoll_event interest = {EPOLLIN, {NULL}}, woken;
    int epoll = epoll_create1(EPOLL_CLOEXEC);
    if (epoll < 0 || epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &interest) < 0) perror("epoll"), exit(1);
    while (answered < total || completed < total || ended < total) {
        start_more();
        if (epoll_wait(epoll, &woken, 1, -1) < 0 && errno != EINTR) perror("epoll_wait"), exit(1);
        for (int i = 0; i < EVENTS_PER_ROUND; i++) {
            const rejoin_queue_event *event;
            rejoin_status status = rejoin_queue_read(queue, 0, &event);
            if (status == REJOIN_ERR_TIMEOUT) break;
            must(status);
            handle(event);
        }
    }
    close(epoll);
}

static rejoin_host *open_host(const char *directory) {
    rejoin_agent *agent;
    rejoin_config *config;
    rejoin_host *host;
    must(rejoin_agent_new("loop", "1.0.0", on_prompt, NULL, NULL, &agent));
    must(rejoin_agent_set_options(agent, rejoin_cstr("{\"suspendable\":true}")));
    must(rejoin_config_new(&config));
    must(rejoin_config_set_agent(config, agent));
    must(rejoin_config_set_resume_turns(config, true));
    must(rejoin_config_set_limit(config, "disk_threads", 4));
    must(rejoin_host_new(config, directory, &host));
    rejoin_config_free(config);
    rejoin_agent_free(agent);
    return host;
}

int main(int argc, char **argv) {
    // Each loaded session holds its directory open, as its lock.
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) files.rlim_cur = files.rlim_max, setrlimit(RLIMIT_NOFILE, &files);

    total = argc > 1 ? strtoul(argv[1], NULL, 10) : 10000;
    conversations = (conversation *)calloc(total, sizeof *conversations);
    if (!conversations) return perror("loop"), 1;
    int descriptor;
    rejoin_host *host = open_host(argc > 2 ? argv[2] : "sessions");
    must(rejoin_queue_new(host, rejoin_cstr("{\"feed\":true}"), &descriptor, &queue));
    serve(descriptor);
    printf("%zu sessions, %zu answers, %zu questions\n", attached, answered, questions);

    rejoin_queue_free(queue);
    for (size_t i = 0; i < total; i++) {
        rejoin_subscription_free(conversations[i].reader);
        rejoin_session_free(conversations[i].session);
    }
    must(rejoin_host_close(host));
    rejoin_host_free(host);
    free(conversations);
    return 0;
}
