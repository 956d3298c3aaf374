// NULL for every pointer. The calls come from the header, by nulls.awk; every other argument of each is valid.

#include "support.h"

static struct {
    rejoin_agent *agent;
    rejoin_answer *answer;
    const rejoin_approval *approval;
    rejoin_approver *approver;
    rejoin_attach *attach;
    rejoin_call *call;
    rejoin_claims *claims;
    rejoin_client *client;
    rejoin_config *config;
    rejoin_context *context;
    rejoin_grant *grant;
    rejoin_host *host;
    rejoin_key *key;
    rejoin_keyring *keyring;
    rejoin_peer *peer;
    rejoin_pending *pending;
    rejoin_prompt *prompt;
    rejoin_question *question;
    rejoin_queue *queue;
    rejoin_session *session;
    rejoin_subscription *subscription;
    rejoin_tool_call *tool_call;
    rejoin_tool_output *tool_output;
    rejoin_turn *turn;
    rejoin_work *work;
} live;

static int called, tried;

static void abort_if_called(void) {
    abort();
}

#define IGNORES(call) rejoin_fail(0, "untouched"), call, CHECK(error_says("untouched")), tried++
#define REFUSES(refused, name, takes_user_data)                                     \
    rejoin_fail(0, "untouched"), released = 0, CHECK(refused), tried++;             \
    CHECK(error_says("`" name "` is NULL") && released == takes_user_data)

static void pass_every_null(void) {
    void *room = malloc(sizeof(rejoin_record));
    int released;
#include "nulls.inc"
    free(room);
}

// Some handles exist only during a callback, so the calls are made where all of those overlap.
static rejoin_decision approve(void *user_data, const rejoin_tool_call *call, const rejoin_approval *approval) {
    (void)user_data, (void)call;
    live.approval = approval;
    if (live.tool_output) pass_every_null();
    return REJOIN_ALLOW;
}

static rejoin_status run_tool(void *user_data, rejoin_tool_output *output) {
    (void)user_data;
    live.tool_output = output;
    return rejoin_work_approve(live.work, live.tool_call, NULL);
}

static rejoin_status run_work(void *data, const rejoin_work *work, const rejoin_prompt *prompt, rejoin_answer *answer) {
    (void)data, (void)prompt;
    live.answer = answer;
    OK(rejoin_work_clone(work, &live.work));
    CHECK(rejoin_work_turn_id(live.work) == rejoin_turn_id(live.turn));
    return rejoin_work_tool(work, live.tool_call, run_tool, NULL);
}

static void on_prompt(void *state, const rejoin_context *context, const rejoin_prompt *prompt,
                      const rejoin_turn *turn) {
    (void)state, (void)prompt;
    OK(rejoin_context_clone(context, &live.context));
    OK(rejoin_turn_clone(turn, &live.turn));
    OK(rejoin_turn_start(turn, run_work, NULL, NULL));
}

static void on_call(void *state, const rejoin_context *context, const rejoin_call *call) {
    (void)state, (void)context;
    OK(rejoin_call_clone(call, &live.call));
    bump(&called);
}

TEST(null_for_any_pointer_is_an_error_that_names_it) {
    stage s, asking;
    rejoin_pending *pending, *reset;
    open_stage(&asking, counter_config());
    OK(rejoin_session_prompt_text(asking.session, S("reset"), rejoin_approver_ask_clients(), REJOIN_FOREVER, &reset));
    live.pending = reset;
    live.subscription = subscribe(&asking, REJOIN_FROM_START);
    read_until_event(live.subscription, REJOIN_EVENT_QUESTION);
    OK(rejoin_subscription_take_question(live.subscription, &live.question));

    live.agent = new_agent(on_prompt, NULL);
    OK(rejoin_agent_set_call_callback(live.agent, on_call));
    open_stage(&s, agent_config(live.agent));
    live.host = s.host, live.session = s.session;
    client c;
    connect_socket(&c, s.host, NULL);
    send_request(&c, 1, "session/set_mode", s.id, ",'modeId':'any'");
    await_count(&called, 1);

    live.agent = new_agent(on_prompt, NULL);
    live.config = counter_config();
    OK(rejoin_approver_new(approve, NULL, NULL, &live.approver));
    OK(rejoin_attach_new(&live.attach));
    OK(rejoin_claims_new("id", "ada", REJOIN_SCOPE_ATTACH, &live.claims));
    OK(rejoin_client_new("missing", S("{\"cwd\":\"/\"}"), &live.client));
    OK(rejoin_grant_new(NULL, "ada", REJOIN_SCOPE_ATTACH, "test", &live.grant));
    OK(rejoin_key_new(&live.key));
    OK(rejoin_keyring_new(&live.keyring));
    OK(rejoin_peer_new(REJOIN_TRANSPORT_STDIO, &live.peer));
    OK(rejoin_prompt_new(S("go"), &live.prompt));
    OK(rejoin_queue_new(s.host, S("{}"), NULL, &live.queue));
    OK(rejoin_tool_call_new(S("tool"), false, &live.tool_call));
    OK(rejoin_session_prompt(s.session, live.prompt, live.approver, REJOIN_FOREVER, &pending));
    expect_answer(pending, "");
    CHECK(tried > 0);
    printf("%d calls ... ", tried);

    rejoin_call_free(live.call);
    await_line(&c, "no answer");
    disconnect(&c);
    close_stage(&s);
    close_stage(&asking);
    rejoin_pending_free(reset);
    rejoin_agent_free(live.agent);
    rejoin_approver_free(live.approver);
    rejoin_attach_free(live.attach);
    rejoin_claims_free(live.claims);
    rejoin_client_free(live.client);
    rejoin_config_free(live.config);
    rejoin_context_free(live.context);
    rejoin_grant_free(live.grant);
    rejoin_key_free(live.key);
    rejoin_keyring_free(live.keyring);
    rejoin_peer_free(live.peer);
    rejoin_prompt_free(live.prompt);
    rejoin_question_free(live.question);
    rejoin_queue_free(live.queue);
    rejoin_subscription_free(live.subscription);
    rejoin_tool_call_free(live.tool_call);
    rejoin_turn_free(live.turn);
    rejoin_work_free(live.work);
    memset(&live, 0, sizeof live);
}
