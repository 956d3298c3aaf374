// Retry keys, and turns that go on in the next host.

#include "support.h"

static void keep(void *held, const rejoin_context *context, const rejoin_prompt *prompt, const rejoin_turn *turn) {
    (void)context, (void)prompt;
    OK(rejoin_turn_clone(turn, (rejoin_turn **)held));
}

static void go_on(void *state, const rejoin_context *context, const rejoin_prompt *prompt, rejoin_str interrupted,
                  const rejoin_turn *turn) {
    (void)state, (void)context;
    CHECK(contains(interrupted, "\"turnId\":1,") && contains(rejoin_prompt_text(prompt), "deploy"));
    OK(rejoin_turn_answer_text(turn, S("resumed")));
}

static rejoin_pending *deploy(stage *s, rejoin_turn **held) {
    rejoin_agent *agent = new_agent(keep, held);
    OK(rejoin_agent_set_resume_callback(agent, go_on));
    rejoin_config *config = agent_config(agent);
    OK(rejoin_config_set_resume_turns(config, true));
    OK(rejoin_host_new(config, "sessions", &s->host));
    rejoin_config_free(config);
    OK(rejoin_session_new_with_retry_key(s->host, "/", "session", &s->session));
    rejoin_prompt *prompt;
    rejoin_pending *pending;
    OK(rejoin_prompt_new(S("deploy"), &prompt));
    OK(rejoin_prompt_set_retry_key(prompt, "order"));
    OK(rejoin_session_prompt(s->session, prompt, rejoin_approver_allow_all(), REJOIN_FOREVER, &pending));
    rejoin_prompt_free(prompt);
    return pending;
}

TEST(a_suspended_turn_is_answered_by_the_next_host_under_its_key) {
    stage s;
    rejoin_turn *held = NULL;
    rejoin_pending *pending = deploy(&s, &held);
    OK(rejoin_host_suspend(s.host));
    EXPECT(REJOIN_ERR_CLOSED, rejoin_pending_wait(pending, REJOIN_FOREVER, NULL));
    rejoin_pending_free(pending);
    rejoin_turn_free(held);
    close_stage(&s);
    expect_answer(deploy(&s, &held), "resumed");
    close_stage(&s);
}

static rejoin_status no_credentials(void *user_data, char *json, size_t capacity) {
    (void)user_data, (void)json, (void)capacity;
    return REJOIN_ERR_INVALID;
}

TEST(a_bucket_needs_an_s3_url_and_comes_before_its_credentials) {
    rejoin_config *config;
    OK(rejoin_config_new(&config));
    EXPECT(REJOIN_ERR_INVALID, rejoin_config_set_bucket(config, "sessions", "{\"leaseMs\":3000}"));
    EXPECT(REJOIN_ERR_INVALID, rejoin_config_set_bucket_credentials(config, no_credentials, NULL, NULL));
    rejoin_config_free(config);
}
