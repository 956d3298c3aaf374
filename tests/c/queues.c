// One queue, with one descriptor, for all that a loop waits for.

#include <dirent.h>

#include "support.h"

static rejoin_queue *new_queue(const stage *s, const char *options, int *descriptor) {
    rejoin_queue *queue;
    OK(rejoin_queue_new(s->host, S(options), descriptor, &queue));
    return queue;
}

static const rejoin_queue_event *next(const rejoin_queue *queue, rejoin_event wanted, uint64_t tag) {
    const rejoin_queue_event *event;
    OK(rejoin_queue_read(queue, REJOIN_FOREVER, &event));
    CHECK(event->event == wanted && event->tag == tag);
    return event;
}

static void expect_quiet(const rejoin_queue *queue) {
    const rejoin_queue_event *event;
    EXPECT(REJOIN_ERR_TIMEOUT, rejoin_queue_read(queue, 0, &event));
    CHECK(!event);
}

static void send_prompt(const rejoin_queue *queue, const stage *s, const char *text, const char *key, uint64_t tag) {
    rejoin_prompt *prompt;
    OK(rejoin_prompt_new(S(text), &prompt));
    if (key) OK(rejoin_prompt_set_retry_key(prompt, key));
    OK(rejoin_queue_prompt(queue, s->session, prompt, rejoin_approver_ask_clients(), REJOIN_FOREVER, tag));
    rejoin_prompt_free(prompt);
}

// Reads once each time that the queue says so, as a fair loop does.
static rejoin_status next_of(const rejoin_queue *queue, const rejoin_subscription *reader, rejoin_event *event) {
    rejoin_record record;
    rejoin_status status;
    do {
        next(queue, REJOIN_EVENT_READABLE, 7);
        status = rejoin_subscription_read(reader, 0, event, &record);
    } while (status == REJOIN_ERR_TIMEOUT);
    return status;
}

static int entries(const char *path) {
    int count = 0;
    DIR *directory = opendir(path);
    while (readdir(directory)) count++;
    closedir(directory);
    return count;
}

TEST(a_queue_gives_a_new_or_opened_session_and_any_failure) {
    stage s;
    int descriptor;
    char params[200];
    open_stage(&s, counter_config());
    rejoin_queue *queue = new_queue(&s, "{}", &descriptor);
    CHECK(!is_readable(descriptor));
    OK(rejoin_queue_call(queue, "create", S("{\"cwd\":\"/\"}"), 1));
    await_readable(descriptor);
    const rejoin_queue_event *event = next(queue, REJOIN_EVENT_RESULT, 1);
    CHECK(event->status == REJOIN_OK && contains(event->json, rejoin_session_id(event->session)) && !event->pending);
    rejoin_session_free(event->session);
    CHECK(!is_readable(descriptor));

    snprintf(params, sizeof params, "{\"sessionId\":\"%s\"}", s.id);
    OK(rejoin_queue_call(queue, "open", S(params), 2));
    event = next(queue, REJOIN_EVENT_RESULT, 2);
    CHECK(strcmp(rejoin_session_id(event->session), s.id) == 0);
    rejoin_session_free(event->session);

    OK(rejoin_queue_call(queue, "open", S("{\"sessionId\":\"absent\"}"), 3));
    event = next(queue, REJOIN_EVENT_RESULT, 3);
    CHECK(event->status == REJOIN_ERR_UNKNOWN_SESSION && event->error.len > 0 && !event->session);
    EXPECT(REJOIN_ERR_INVALID, rejoin_queue_call(queue, "levitate", S("{}"), 4));
    expect_quiet(queue);
    rejoin_queue_free(queue);
    close_stage(&s);
}

TEST(a_queues_prompts_keep_their_order_and_each_is_accepted_and_then_answered_once) {
    stage s;
    rejoin_pending *turns[50] = {NULL};
    uint64_t accepted = 0;
    rejoin_config *config = counter_config();
    OK(rejoin_config_set_resume_turns(config, true));
    open_stage(&s, config);
    rejoin_queue *queue = new_queue(&s, "{}", NULL);
    for (uint64_t tag = 0; tag < 50; tag++) send_prompt(queue, &s, "get", tag == 0 ? "first" : NULL, tag);
    for (int answered = 0; answered < 50;) {
        const rejoin_queue_event *event;
        OK(rejoin_queue_read(queue, REJOIN_FOREVER, &event));
        if (event->event == REJOIN_EVENT_ACCEPTED) {
            CHECK(event->tag == accepted++);
            turns[event->tag] = event->pending;
            continue;
        }
        CHECK(event->event == REJOIN_EVENT_ANSWER);
        OK(rejoin_pending_wait(turns[event->tag], 0, NULL));
        CHECK(rejoin_pending_turn_id(turns[event->tag]) == event->tag + 1);
        expect_answer(turns[event->tag], "count: 0");
        answered++;
    }
    send_prompt(queue, &s, "get", "first", 99);
    rejoin_pending *retry = next(queue, REJOIN_EVENT_ACCEPTED, 99)->pending;
    next(queue, REJOIN_EVENT_ANSWER, 99);
    expect_quiet(queue);
    CHECK(rejoin_pending_turn_id(retry) == 1);
    expect_answer(retry, "count: 0");
    rejoin_queue_free(queue);
    close_stage(&s);
}

TEST(a_cancel_covers_the_prompts_that_a_queue_has_not_yet_accepted) {
    stage s;
    rejoin_pending *turns[20] = {NULL};
    open_stage(&s, counter_config());
    rejoin_queue *queue = new_queue(&s, "{}", NULL);
    for (uint64_t tag = 0; tag < 20; tag++) send_prompt(queue, &s, "hold", NULL, tag);
    OK(rejoin_session_cancel(s.session));
    for (int ended = 0; ended < 20;) {
        const rejoin_queue_event *event;
        OK(rejoin_queue_read(queue, REJOIN_FOREVER, &event));
        if (event->pending) {
            turns[event->tag] = event->pending;
            continue;
        }
        EXPECT(REJOIN_ERR_CANCELLED, turns[event->tag] ? rejoin_pending_wait(turns[event->tag], 0, NULL) : event->status);
        rejoin_pending_free(turns[event->tag]);
        ended++;
    }
    send_prompt(queue, &s, "get", NULL, 20);
    expect_answer(next(queue, REJOIN_EVENT_ACCEPTED, 20)->pending, "count: 0");
    // Its handle is gone, so its answer is not told.
    expect_quiet(queue);
    rejoin_queue_free(queue);
    close_stage(&s);
}

TEST(a_queues_subscription_brings_records_questions_and_the_end) {
    stage s;
    rejoin_subscription *reader, *lost;
    rejoin_question *question;
    rejoin_event event;
    rejoin_record record;
    const rejoin_queue_event *told;
    rejoin_pending *reset;
    int descriptor;
    open_stage(&s, counter_config());
    rejoin_queue *queue = new_queue(&s, "{}", NULL);
    OK(rejoin_queue_subscribe(queue, "absent", REJOIN_FROM_START, NULL, 7, &lost));
    EXPECT(REJOIN_ERR_UNKNOWN_SESSION, next_of(queue, lost, &event));
    rejoin_subscription_free(lost);

    OK(rejoin_queue_subscribe(queue, s.id, REJOIN_FROM_START, NULL, 7, &reader));
    EXPECT(REJOIN_ERR_STATE, rejoin_subscription_read(reader, 1, &event, &record));
    EXPECT(REJOIN_ERR_STATE, rejoin_subscription_descriptor(reader, &descriptor));
    OK(next_of(queue, reader, &event));
    CHECK(event == REJOIN_EVENT_ATTACHED);
    while (event != REJOIN_EVENT_CAUGHT_UP) OK(next_of(queue, reader, &event));
    OK(rejoin_session_prompt_text(s.session, S("reset"), rejoin_approver_ask_clients(), REJOIN_FOREVER, &reset));
    while (event != REJOIN_EVENT_QUESTION) OK(next_of(queue, reader, &event));
    OK(rejoin_subscription_take_question(reader, &question));
    OK(rejoin_question_decide(question, REJOIN_ALLOW));
    OK(rejoin_pending_wait(reset, REJOIN_FOREVER, NULL));

    OK(rejoin_host_close(s.host));
    while (next_of(queue, reader, &event) == REJOIN_OK) {}
    CHECK(rejoin_subscription_close_reason(reader) == REJOIN_CLOSE_SHUTDOWN);
    CHECK(rejoin_subscription_next_offset(reader) == rejoin_session_high_watermark(s.session) + 1);
    EXPECT(REJOIN_ERR_CLOSED, rejoin_queue_read(queue, REJOIN_FOREVER, &told));
    rejoin_queue_free(queue);
    rejoin_question_free(question);
    rejoin_pending_free(reset);
    rejoin_subscription_free(reader);
    close_stage(&s);
}

TEST_ALONE(a_queues_subscriptions_take_no_descriptor_and_a_freed_one_is_not_told_of) {
    stage s;
    rejoin_subscription *readers[300];
    open_stage(&s, counter_config());
    rejoin_queue *queue = new_queue(&s, "{}", NULL);
    int before = entries("/proc/self/fd");
    for (uint64_t i = 0; i < 300; i++) OK(rejoin_queue_subscribe(queue, s.id, REJOIN_FROM_TIP, NULL, i, &readers[i]));
    for (int caught_up = 0; caught_up < 300;) {
        const rejoin_queue_event *told;
        rejoin_event event;
        rejoin_record record;
        OK(rejoin_queue_read(queue, REJOIN_FOREVER, &told));
        rejoin_subscription_read(readers[told->tag], 0, &event, &record);
        caught_up += event == REJOIN_EVENT_CAUGHT_UP;
    }
    CHECK(entries("/proc/self/fd") < before + 10);
    OK(rejoin_session_append(s.session, S("note"), S("1"), NULL));
    for (int i = 0; i < 300; i++) rejoin_subscription_free(readers[i]);
    expect_quiet(queue);
    rejoin_queue_free(queue);
    close_stage(&s);
}

TEST(a_queue_carries_the_feed_and_says_when_it_has_lagged) {
    stage s;
    rejoin_config *config = counter_config();
    OK(rejoin_config_set_limit(config, "feed_changes", 2));
    open_stage(&s, config);
    rejoin_queue *queue = new_queue(&s, "{\"feed\":true}", NULL);
    rejoin_str loaded = next(queue, REJOIN_EVENT_FEED, 0)->json;
    CHECK(contains(loaded, "\"loaded\"") && contains(loaded, s.id));
    expect_quiet(queue);
    for (int i = 0; i < 3; i++) expect_answer(ask(&s, "get"), "count: 0");
    while (!contains(next(queue, REJOIN_EVENT_FEED, 0)->json, "\"turn_started\"")) {}
    while (!contains(next(queue, REJOIN_EVENT_FEED, 0)->json, "\"lagged\"")) {}
    rejoin_queue_free(queue);
    close_stage(&s);
}

TEST(freeing_a_queue_cancels_the_turn_whose_handle_was_not_read) {
    stage s;
    int descriptor;
    open_stage(&s, counter_config());
    rejoin_subscription *reader = subscribe(&s, REJOIN_FROM_START);
    rejoin_queue *queue = new_queue(&s, "{}", &descriptor);
    send_prompt(queue, &s, "hold", NULL, 1);
    await_readable(descriptor);
    rejoin_queue_free(queue);
    read_until(reader, "cancelled");
    rejoin_subscription_free(reader);
    close_stage(&s);
}

typedef struct {
    pthread_key_t key;
    int prompts, threads_ended;
} tally;

static void count_prompt(void *state, const rejoin_context *context, const rejoin_prompt *prompt,
                         const rejoin_turn *turn) {
    (void)context, (void)prompt;
    tally *own = (tally *)state;
    pthread_setspecific(own->key, &own->threads_ended);
    rejoin_turn_answer_text(turn, S(++own->prompts == 1 ? "first" : "later"));
}

TEST(a_suspendable_agent_gives_up_its_thread_and_keeps_its_state) {
    static tally state;
    stage s;
    CHECK(pthread_key_create(&state.key, bump) == 0);
    rejoin_agent *agent = new_agent(count_prompt, &state);
    OK(rejoin_agent_set_options(agent, S("{\"suspendable\":true}")));
    open_stage(&s, agent_config(agent));
    expect_answer(ask(&s, "one"), "first");
    await_count(&state.threads_ended, 1);
    expect_answer(ask(&s, "two"), "later");
    await_count(&state.threads_ended, 2);
    close_stage(&s);
}
