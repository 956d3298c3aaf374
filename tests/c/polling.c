// One poll loop, which never blocks in the library.

#include "support.h"

TEST(an_answer_is_there_as_soon_as_its_descriptor_is_readable) {
    stage s;
    int descriptor;
    open_stage(&s, counter_config());
    rejoin_pending *held = ask(&s, "hold");
    OK(rejoin_pending_descriptor(held, &descriptor));
    for (int i = 0; i < 200; i++) {
        int answered;
        rejoin_pending *pending = ask(&s, "increment");
        OK(rejoin_pending_descriptor(pending, &answered));
        await_readable(answered);
        OK(rejoin_pending_wait(pending, 0, NULL));
        rejoin_pending_free(pending);
    }
    CHECK(!is_readable(descriptor));
    OK(rejoin_pending_cancel(held));
    await_readable(descriptor);
    EXPECT(REJOIN_ERR_CANCELLED, rejoin_pending_wait(held, 0, NULL));
    CHECK(is_readable(descriptor));
    rejoin_pending_free(held);
    close_stage(&s);
}

typedef struct {
    int entered, may_decide;
} gate;

static rejoin_status admit_friends_slowly(void *data, const rejoin_access_request *request, rejoin_grant **grant) {
    gate *policy = (gate *)data;
    bump(&policy->entered);
    await_count(&policy->may_decide, 1);
    if (strcmp(request->token, "friend") != 0) return REJOIN_ERR_DENIED;
    return rejoin_grant_new(request->session_id, "ada", REJOIN_SCOPE_ATTACH, "test", grant);
}

static void open_gated_stage(stage *s, gate *policy) {
    rejoin_config *config = counter_config();
    OK(rejoin_config_set_limit(config, "policy_timeout", REJOIN_FOREVER));
    OK(rejoin_config_set_policy(config, admit_friends_slowly, policy, NULL));
    open_stage(s, config);
}

static rejoin_subscription *attach_in_background(const stage *s, const char *token) {
    rejoin_attach *attach;
    rejoin_subscription *subscription;
    OK(rejoin_attach_new(&attach));
    OK(rejoin_attach_set_options(attach, S("{\"background\":true}")));
    OK(rejoin_attach_set_token(attach, token));
    OK(rejoin_subscription_new(s->host, s->id, REJOIN_FROM_TIP, attach, &subscription));
    rejoin_attach_free(attach);
    return subscription;
}

static int descriptor_of(const rejoin_subscription *subscription) {
    int descriptor;
    OK(rejoin_subscription_descriptor(subscription, &descriptor));
    return descriptor;
}

TEST(a_background_attach_returns_before_the_policy_has_decided) {
    static gate policy;
    stage s;
    rejoin_event event;
    rejoin_record record;
    open_gated_stage(&s, &policy);
    rejoin_subscription *admitted = attach_in_background(&s, "friend"), *refused = attach_in_background(&s, "foe");
    await_count(&policy.entered, 2);
    EXPECT(REJOIN_ERR_TIMEOUT, rejoin_subscription_read(admitted, 0, &event, &record));
    CHECK(!is_readable(descriptor_of(admitted)));
    CHECK(!rejoin_subscription_epoch(admitted) && error_says("REJOIN_EVENT_ATTACHED"));

    bump(&policy.may_decide);
    await_readable(descriptor_of(refused));
    for (int i = 0; i < 2; i++) EXPECT(REJOIN_ERR_DENIED, rejoin_subscription_read(refused, 0, &event, &record));
    await_readable(descriptor_of(admitted));
    OK(rejoin_subscription_read(admitted, 0, &event, &record));
    CHECK(event == REJOIN_EVENT_ATTACHED);
    OK(rejoin_subscription_read(admitted, 0, &event, &record));
    CHECK(event == REJOIN_EVENT_CAUGHT_UP);
    EXPECT(REJOIN_ERR_TIMEOUT, rejoin_subscription_read(admitted, 0, &event, &record));
    int live = descriptor_of(admitted);
    OK(rejoin_session_append(s.session, S("note"), S("7"), NULL));
    await_readable(live);
    OK(rejoin_subscription_read(admitted, 0, &event, &record));
    CHECK(event == REJOIN_EVENT_RECORD && rejoin_str_is(record.payload, "7"));
    rejoin_subscription_free(admitted);
    rejoin_subscription_free(refused);
    close_stage(&s);
}

TEST(a_background_attach_can_be_closed_or_freed_while_it_waits) {
    static gate policy;
    stage s;
    rejoin_event event;
    rejoin_record record;
    open_gated_stage(&s, &policy);
    rejoin_subscription *closed = attach_in_background(&s, "friend"), *freed = attach_in_background(&s, "friend");
    await_count(&policy.entered, 2);
    rejoin_subscription_free(freed);
    OK(rejoin_subscription_close(closed));
    CHECK(is_readable(descriptor_of(closed)));
    bump(&policy.may_decide);
    EXPECT(REJOIN_ERR_CLOSED, rejoin_subscription_read(closed, REJOIN_FOREVER, &event, &record));
    CHECK(rejoin_subscription_close_reason(closed) == REJOIN_CLOSE_DETACHED);
    rejoin_subscription_free(closed);
    close_stage(&s);
}

TEST(an_option_that_is_unknown_or_of_the_wrong_type_is_refused) {
    rejoin_attach *attach;
    OK(rejoin_attach_new(&attach));
    EXPECT(REJOIN_ERR_INVALID, rejoin_attach_set_options(attach, S("{\"backgrund\":true}")));
    CHECK(error_says("`backgrund`"));
    EXPECT(REJOIN_ERR_INVALID, rejoin_attach_set_options(attach, S("{\"background\":true,\"serves\":\"secret\"}")));
    CHECK(error_says("`serves`") && !error_says("secret"));
    EXPECT(REJOIN_ERR_INVALID, rejoin_attach_set_options(attach, S("[]")));
    rejoin_attach_free(attach);
}

static rejoin_status read_notes(void *data, const rejoin_work *work, const rejoin_prompt *prompt,
                                rejoin_answer *answer) {
    (void)data, (void)prompt;
    char *result;
    EXPECT(REJOIN_ERR_NO_CLIENT, rejoin_work_request(work, "terminal/create", S("{}"), &result));
    rejoin_status status = rejoin_work_request(work, "fs/read_text_file", S("{\"path\":\"/notes\"}"), &result);
    if (status == REJOIN_OK) status = rejoin_answer_set_text(answer, S(result));
    rejoin_string_free(result);
    return status;
}

TEST(a_subscriber_answers_the_requests_that_it_serves) {
    stage s;
    rejoin_attach *attach;
    rejoin_subscription *subscription;
    rejoin_call *call;
    uint64_t id;
    open_working_stage(&s, read_notes);
    OK(rejoin_attach_new(&attach));
    OK(rejoin_attach_set_options(attach, S("{\"serves\":[\"fs/read_text_file\"]}")));
    OK(rejoin_subscription_new(s.host, s.id, REJOIN_FROM_TIP, attach, &subscription));
    rejoin_attach_free(attach);
    EXPECT(REJOIN_ERR_STATE, rejoin_subscription_take_request(subscription, NULL, &call));

    rejoin_pending *pending = ask(&s, "answered");
    read_until_event(subscription, REJOIN_EVENT_REQUEST);
    OK(rejoin_subscription_take_request(subscription, NULL, &call));
    CHECK(rejoin_str_is(rejoin_call_method(call), "fs/read_text_file") && contains(rejoin_call_params(call), "/notes"));
    OK(rejoin_call_respond(call, S("{\"content\":\"milk\"}")));
    rejoin_call_free(call);
    expect_answer(pending, "{\"content\":\"milk\"}");

    pending = ask(&s, "withdrawn");
    read_until_event(subscription, REJOIN_EVENT_REQUEST);
    OK(rejoin_subscription_take_request(subscription, &id, &call));
    rejoin_pending_free(pending);
    read_until_event(subscription, REJOIN_EVENT_WITHDRAWN);
    CHECK(rejoin_subscription_withdrawn(subscription) == id);
    rejoin_call_free(call);

    pending = ask(&s, "never taken");
    read_until_event(subscription, REJOIN_EVENT_REQUEST);
    read_until(subscription, "failed");
    CHECK(rejoin_pending_wait(pending, REJOIN_FOREVER, NULL) != REJOIN_OK);
    rejoin_pending_free(pending);
    rejoin_subscription_free(subscription);
    close_stage(&s);
}
