// Calls from inside a callback, and the life of user data.

#include "support.h"

typedef struct {
    stage s;
    rejoin_pending *pending;
    int asked, checked, hooked;
} scene;

static void expect_no_waiting(scene *at) {
    await_count(&at->asked, 1);
    OK(rejoin_session_append(at->s.session, S("note"), S("1"), NULL));
    CHECK(journal_has(&at->s, "reenter"));
    EXPECT(REJOIN_ERR_TIMEOUT, rejoin_pending_wait(at->pending, 0, NULL));
    EXPECT(REJOIN_ERR_WOULD_DEADLOCK, rejoin_pending_wait(at->pending, REJOIN_FOREVER, NULL));
    EXPECT(REJOIN_ERR_WOULD_DEADLOCK, rejoin_host_close(at->s.host));
    EXPECT(REJOIN_ERR_WOULD_DEADLOCK, rejoin_host_delete(at->s.host, at->s.id));
    bump(&at->checked);
}

static rejoin_decision reenter_from_approver(void *at, const rejoin_tool_call *call, const rejoin_approval *approval) {
    (void)call, (void)approval;
    expect_no_waiting((scene *)at);
    return REJOIN_ALLOW;
}

static void reenter_from_hook(void *at) {
    expect_no_waiting((scene *)at);
    bump(&((scene *)at)->hooked);
}

static rejoin_status reenter_from_work(void *data, const rejoin_work *work, const rejoin_prompt *prompt,
                                       rejoin_answer *answer) {
    (void)prompt, (void)answer;
    scene *at = (scene *)data;
    expect_no_waiting(at);
    rejoin_tool_call *call;
    OK(rejoin_tool_call_new(S("tool"), true, &call));
    OK(rejoin_work_approve(work, call, NULL));
    rejoin_tool_call_free(call);
    OK(rejoin_work_on_cancel(work, reenter_from_hook, at, NULL));
    OK(rejoin_work_check(work));

    EXPECT(REJOIN_ERR_WOULD_DEADLOCK, rejoin_pending_cancel_and_wait(at->pending, NULL));
    rejoin_message *message;
    EXPECT(REJOIN_ERR_CANCELLED, rejoin_work_receive(work, REJOIN_FOREVER, &message));
    EXPECT(REJOIN_ERR_CANCELLED, rejoin_work_sleep(work, REJOIN_FOREVER));
    await_count(&at->hooked, 1);
    return rejoin_work_check(work);
}

static void reenter(void *at, const rejoin_context *context, const rejoin_prompt *prompt, const rejoin_turn *turn) {
    (void)context, (void)prompt;
    expect_no_waiting((scene *)at);
    OK(rejoin_turn_start(turn, reenter_from_work, at, NULL));
}

TEST(callbacks_may_call_the_library_but_not_wait_for_themselves) {
    static scene at;
    open_stage(&at.s, agent_config(new_agent(reenter, &at)));
    rejoin_approver *approver;
    OK(rejoin_approver_new(reenter_from_approver, &at, NULL, &approver));
    OK(rejoin_session_prompt_text(at.s.session, S("reenter"), approver, REJOIN_FOREVER, &at.pending));
    bump(&at.asked);
    expect_failure(at.pending, REJOIN_ERR_CANCELLED, "cancelled");
    CHECK(count_of(&at.checked) == 4);
    rejoin_approver_free(approver);
    close_stage(&at.s);
}

static void free_the_host(void *state, const rejoin_context *context, const rejoin_prompt *prompt,
                          const rejoin_turn *turn) {
    (void)context, (void)prompt;
    OK(rejoin_turn_answer_text(turn, S("bye")));
    rejoin_host_free(((stage *)state)->host);
}

TEST(a_host_that_is_freed_inside_a_callback_still_closes) {
    stage s;
    open_stage(&s, agent_config(new_agent(free_the_host, &s)));
    rejoin_listener *listener;
    OK(rejoin_listener_new(s.host, "socket", &listener));
    rejoin_subscription *subscription = subscribe(&s, REJOIN_FROM_TIP);
    expect_answer(ask(&s, "quit"), "bye");
    rejoin_event event;
    rejoin_record record;
    while (rejoin_subscription_read(subscription, REJOIN_FOREVER, &event, &record) == REJOIN_OK) {}
    CHECK(rejoin_subscription_close_reason(subscription) == REJOIN_CLOSE_SHUTDOWN);
    rejoin_subscription_free(subscription);
    rejoin_listener_free(listener);
    rejoin_session_free(s.session);
}

static struct {
    int working, may_return, hook, work, state, agent;
} life;

static void release_work(void *data) {
    CHECK(count_of(&life.may_return) == 1 && count_of(&life.state) == 0);
    bump(data);
}

static void release_state(void *context) {
    CHECK(count_of(&life.work) == 1 && count_of(&life.agent) == 0);
    EXPECT(REJOIN_ERR_CLOSED, rejoin_context_append((rejoin_context *)context, S("note"), S("1"), NULL));
    rejoin_context_free((rejoin_context *)context);
    bump(&life.state);
}

static rejoin_status keep_context(void *user_data, const rejoin_context *context, void **state) {
    CHECK(user_data == &life.agent);
    rejoin_context *kept;
    OK(rejoin_context_clone(context, &kept));
    *state = kept;
    return REJOIN_OK;
}

static rejoin_status ignore_cancel(void *data, const rejoin_work *work, const rejoin_prompt *prompt,
                                   rejoin_answer *answer) {
    (void)data, (void)answer;
    // Once as the hook, and once as its destructor.
    OK(rejoin_work_on_cancel(work, bump, &life.hook, bump));
    bump(&life.working);
    await_count(&life.may_return, 1);
    CHECK(rejoin_str_is(rejoin_prompt_text(prompt), "linger"));
    EXPECT(REJOIN_ERR_CANCELLED, rejoin_work_say(work, S("too late")));
    return REJOIN_OK;
}

static void linger(void *state, const rejoin_context *context, const rejoin_prompt *prompt, const rejoin_turn *turn) {
    (void)prompt;
    CHECK(strcmp(rejoin_context_session_id((rejoin_context *)state), rejoin_context_session_id(context)) == 0);
    OK(rejoin_turn_start(turn, ignore_cancel, &life.work, release_work));
}

TEST(user_data_outlives_an_abandoned_turn_and_is_released_once) {
    rejoin_agent *agent;
    OK(rejoin_agent_new("test", "1", linger, &life.agent, bump, &agent));
    OK(rejoin_agent_set_start_callback(agent, keep_context, release_state));
    rejoin_config *config = agent_config(agent);
    OK(rejoin_config_set_limit(config, "cancel_grace", 200));
    stage s;
    open_stage(&s, config);
    rejoin_pending *pending = ask(&s, "linger");
    await_count(&life.working, 1);
    rejoin_cancellation found;
    OK(rejoin_pending_cancel_and_wait(pending, &found));
    CHECK(found == REJOIN_CANCEL_ABANDONED);
    await_count(&life.hook, 2);
    rejoin_pending_free(pending);
    close_stage(&s);

    CHECK(count_of(&life.work) + count_of(&life.state) + count_of(&life.agent) == 0);
    bump(&life.may_return);
    await_count(&life.agent, 1);
    CHECK(count_of(&life.work) == 1 && count_of(&life.state) == 1 && count_of(&life.hook) == 2);
}

typedef struct {
    int released, denials;
    rejoin_logger *logger;
    rejoin_host *host;
} diary;

static void note_denial(void *user_data, rejoin_log_level level, const char *line) {
    diary *d = (diary *)user_data;
    CHECK(!strstr(line, "secret") && !strchr(line, '\n'));
    if (level == REJOIN_LOG_INFO && strstr(line, "denied") && strstr(line, "not on the list")) bump(&d->denials);
    if (d->host) {
        OK(rejoin_host_close(d->host));
        d->host = NULL;
        rejoin_logger_free(d->logger);
    }
}

static rejoin_status deny_everyone(void *user_data, const rejoin_access_request *request, rejoin_grant **grant) {
    (void)user_data, (void)request, (void)grant;
    return rejoin_fail(0, "not on the list");
}

TEST(log_lines_reach_each_logger_at_its_level_even_one_that_frees_itself) {
    diary chatty = {0, 0, NULL, NULL}, quiet = chatty, last_words = chatty;
    rejoin_config *config = counter_config();
    OK(rejoin_config_set_policy(config, deny_everyone, NULL, NULL));
    rejoin_host *host;
    OK(rejoin_host_new_in_memory(config, &host));
    rejoin_config_free(config);
    last_words.host = host;
    OK(rejoin_logger_new(REJOIN_LOG_INFO, note_denial, &chatty, bump, &chatty.logger));
    OK(rejoin_logger_new(REJOIN_LOG_WARN, note_denial, &quiet, bump, &quiet.logger));
    OK(rejoin_logger_new(REJOIN_LOG_INFO, note_denial, &last_words, bump, &last_words.logger));

    rejoin_attach *attach;
    rejoin_subscription *subscription;
    OK(rejoin_attach_new(&attach));
    OK(rejoin_attach_set_token(attach, "secret"));
    EXPECT(REJOIN_ERR_DENIED, rejoin_subscription_new(host, "any", REJOIN_FROM_START, attach, &subscription));
    rejoin_attach_free(attach);
    rejoin_logger_free(chatty.logger);
    rejoin_logger_free(quiet.logger);
    CHECK(chatty.denials == 1 && chatty.released == 1 && quiet.denials == 0 && quiet.released == 1);
    await_count(&last_words.released, 1);
    rejoin_host_free(host);
}
