// The caller's side of a turn: waiting, cancelling and approving.

#include "support.h"

static rejoin_pending *hold(const stage *s) {
    rejoin_subscription *subscription = subscribe(s, REJOIN_FROM_TIP);
    rejoin_pending *pending = ask(s, "hold");
    CHECK(read_until(subscription, "in_progress").turn_id == rejoin_pending_turn_id(pending));
    rejoin_subscription_free(subscription);
    return pending;
}

static void *cancel(void *pending) {
    rejoin_cancellation found;
    OK(rejoin_pending_cancel_and_wait((rejoin_pending *)pending, &found));
    CHECK(found == REJOIN_CANCEL_STOPPED);
    return NULL;
}

TEST(a_cancel_from_another_thread_ends_a_wait) {
    stage s;
    rejoin_config *config = counter_config();
    OK(rejoin_config_set_limit(config, "cancel_grace", 60000));
    open_stage(&s, config);
    rejoin_pending *pending = hold(&s);
    EXPECT(REJOIN_ERR_TIMEOUT, rejoin_pending_wait(pending, 1, NULL));
    pthread_t canceller = spawn(cancel, pending);
    EXPECT(REJOIN_ERR_CANCELLED, rejoin_pending_wait(pending, REJOIN_FOREVER, NULL));
    join(canceller);

    rejoin_cancellation found;
    OK(rejoin_pending_cancel_and_wait(pending, &found));
    CHECK(found == REJOIN_CANCEL_NOT_FOUND);
    rejoin_pending_free(pending);
    char *stats;
    OK(rejoin_host_stats(s.host, &stats));
    CHECK(strstr(stats, "\"turns_cancelled\":1") != NULL);
    rejoin_string_free(stats);
    close_stage(&s);
}

TEST(a_deadline_or_a_session_cancel_ends_a_turn) {
    stage s;
    open_stage(&s, counter_config());
    rejoin_pending *pending;
    OK(rejoin_session_prompt_text(s.session, S("hold"), rejoin_approver_allow_all(), 10, &pending));
    expect_failure(pending, REJOIN_ERR_CANCELLED, "cancelled");
    pending = hold(&s);
    OK(rejoin_session_cancel(s.session));
    expect_failure(pending, REJOIN_ERR_CANCELLED, "cancelled");
    close_stage(&s);
}

TEST(freeing_a_pending_turn_cancels_it_and_detaching_does_not) {
    stage s;
    open_stage(&s, counter_config());
    rejoin_subscription *subscription = subscribe(&s, REJOIN_FROM_TIP);
    rejoin_pending_free(hold(&s));
    CHECK(contains(read_until(subscription, "outcome").payload, "cancelled"));
    OK(rejoin_pending_detach(ask(&s, "stream 3 5")));
    CHECK(contains(read_until(subscription, "outcome").payload, "completed"));
    rejoin_subscription_free(subscription);
    close_stage(&s);
}

typedef struct {
    int released, asked;
    rejoin_decision decision;
    const char *option;
} verdict;

static rejoin_decision decide(void *user_data, const rejoin_tool_call *call, const rejoin_approval *approval) {
    verdict *v = (verdict *)user_data;
    CHECK(rejoin_tool_call_is_sensitive(call) && rejoin_str_is(rejoin_tool_call_title(call), "reset"));
    CHECK(rejoin_tool_call_id(call).len > 0 && contains(rejoin_tool_call_request(call), "allow_once"));
    if (v->option) OK(rejoin_approval_select(approval, v->option));
    return v->decision;
}

static rejoin_pending *reset(const stage *s, const rejoin_approver *approver) {
    rejoin_pending *pending;
    OK(rejoin_session_prompt_text(s->session, S("reset"), approver, REJOIN_FOREVER, &pending));
    return pending;
}

static void expect_verdict(const stage *s, rejoin_decision decision, const char *option, const char *answer) {
    verdict v = {0, 0, decision, option};
    rejoin_approver *approver;
    OK(rejoin_approver_new(decide, &v, bump, &approver));
    rejoin_pending *pending = reset(s, approver);
    rejoin_approver_free(approver);
    expect_answer(pending, answer);
    // The counter's own handle goes when it hears of the turn's end.
    await_count(&v.released, 1);
}

TEST(only_an_explicit_allow_lets_a_tool_run) {
    stage s;
    open_stage(&s, counter_config());
    expect_verdict(&s, REJOIN_ALLOW, NULL, "count: 0");
    expect_verdict(&s, REJOIN_SELECTED, "allow", "count: 0");
    expect_verdict(&s, REJOIN_DENY, "allow", "reset denied");
    expect_verdict(&s, REJOIN_SELECTED, NULL, "reset denied");
    expect_verdict(&s, REJOIN_SELECTED, "unheard-of", "reset denied");
    expect_verdict(&s, -1, NULL, "reset denied");
    expect_answer(reset(&s, rejoin_approver_deny_all()), "reset denied");
    expect_answer(reset(&s, rejoin_approver_deny_sensitive()), "reset denied");
    close_stage(&s);
}

static rejoin_decision dither(void *asked, const rejoin_tool_call *call, const rejoin_approval *approval) {
    (void)call;
    OK(rejoin_approval_sleep(approval, 1));
    bump(asked);
    EXPECT(REJOIN_ERR_CANCELLED, rejoin_approval_sleep(approval, REJOIN_FOREVER));
    bump(asked);
    return REJOIN_ALLOW;
}

TEST(a_cancel_wakes_an_approver_and_voids_its_allow) {
    stage s;
    open_stage(&s, counter_config());
    int asked = 0;
    rejoin_approver *approver;
    OK(rejoin_approver_new(dither, &asked, NULL, &approver));
    rejoin_pending *pending = reset(&s, approver);
    await_count(&asked, 1);
    OK(rejoin_pending_cancel_and_wait(pending, NULL));
    await_count(&asked, 2);
    expect_failure(pending, REJOIN_ERR_CANCELLED, "cancelled");
    CHECK(!journal_has(&s, "in_progress"));
    rejoin_approver_free(approver);
    close_stage(&s);
}

TEST(the_first_subscriber_to_choose_settles_a_question) {
    stage s;
    open_stage(&s, counter_config());
    rejoin_subscription *subscriptions[2] = {subscribe(&s, REJOIN_FROM_TIP), subscribe(&s, REJOIN_FROM_TIP)};
    rejoin_question *questions[2];
    EXPECT(REJOIN_ERR_STATE, rejoin_subscription_take_question(subscriptions[0], &questions[0]));
    rejoin_pending *pending = reset(&s, rejoin_approver_ask_clients());
    for (int index = 0; index < 2; index++) {
        read_until_event(subscriptions[index], REJOIN_EVENT_QUESTION);
        OK(rejoin_subscription_take_question(subscriptions[index], &questions[index]));
    }
    CHECK(rejoin_str_is(rejoin_tool_call_title(rejoin_question_call(questions[0])), "reset"));
    OK(rejoin_question_decide(questions[0], REJOIN_ALLOW));
    EXPECT(REJOIN_ERR_STATE, rejoin_question_select(questions[1], "reject"));
    read_until_event(subscriptions[1], REJOIN_EVENT_WITHDRAWN);
    CHECK(rejoin_subscription_withdrawn(subscriptions[1]) == rejoin_question_id(questions[1]));
    expect_answer(pending, "count: 0");
    for (int index = 0; index < 2; index++) {
        rejoin_subscription_free(subscriptions[index]);
        rejoin_question_free(questions[index]);
    }
    close_stage(&s);
}
