// Agents written in C.

#include "support.h"

static void mirror(void *state, const rejoin_context *context, const rejoin_prompt *prompt, const rejoin_turn *turn) {
    (void)state;
    CHECK(strcmp(rejoin_context_cwd(context), "/") == 0 && rejoin_str_is(rejoin_prompt_actor(prompt), "ada"));
    CHECK(contains(rejoin_prompt_blocks(prompt), "file:///notes"));
    rejoin_answer *answer;
    OK(rejoin_answer_new(&answer));
    OK(rejoin_answer_set_text(answer, rejoin_prompt_text(prompt)));
    OK(rejoin_answer_set_usage(answer, 3, 4));
    OK(rejoin_answer_set_stop_reason(answer, REJOIN_STOP_MAX_TOKENS));
    OK(rejoin_answer_set_field(answer, "_meta", rejoin_prompt_fields(prompt)));
    OK(rejoin_turn_answer(turn, answer));
    EXPECT(REJOIN_ERR_STATE, rejoin_turn_answer(turn, answer));
    rejoin_answer_free(answer);
}

TEST(every_part_of_a_prompt_and_of_an_inline_answer_arrives) {
    stage s;
    open_stage(&s, agent_config(new_agent(mirror, NULL)));
    rejoin_prompt *prompt;
    OK(rejoin_prompt_new_json(S("[{\"type\":\"text\",\"text\":\"a\\u0000b\"},"
                                "{\"type\":\"resource_link\",\"name\":\"n\",\"uri\":\"file:///notes\"}]"), &prompt));
    OK(rejoin_prompt_set_actor(prompt, "ada"));
    OK(rejoin_prompt_set_field(prompt, "trace", S("7")));
    rejoin_pending *pending;
    OK(rejoin_session_prompt(s.session, prompt, rejoin_approver_deny_all(), REJOIN_FOREVER, &pending));
    rejoin_prompt_free(prompt);

    rejoin_answer *answer;
    uint64_t input, output;
    OK(rejoin_pending_wait(pending, REJOIN_FOREVER, &answer));
    CHECK(rejoin_answer_text(answer).len == 3 && memcmp(rejoin_answer_text(answer).ptr, "a\0b", 3) == 0);
    CHECK(rejoin_answer_usage(answer, &input, &output) && input == 3 && output == 4);
    CHECK(rejoin_answer_stop_reason(answer) == REJOIN_STOP_MAX_TOKENS);
    CHECK(rejoin_str_is(rejoin_answer_fields(answer), "{\"_meta\":{\"trace\":7}}"));
    rejoin_answer_free(answer);
    rejoin_pending_free(pending);
    close_stage(&s);
}

static rejoin_status go_wrong(void *data, const rejoin_work *work, const rejoin_prompt *prompt, rejoin_answer *answer) {
    (void)data, (void)answer;
    if (rejoin_str_is(rejoin_prompt_text(prompt), "pass on")) return rejoin_work_update(work, S("{"), S(""));
    if (rejoin_str_is(rejoin_prompt_text(prompt), "log in")) return rejoin_fail(-32000, "who are you");
    return rejoin_str_is(rejoin_prompt_text(prompt), "explain") ? rejoin_fail(0, "no model") : -5;
}

static void unlucky(void *state, const rejoin_context *context, const rejoin_prompt *prompt, const rejoin_turn *turn) {
    (void)state;
    rejoin_str text = rejoin_prompt_text(prompt);
    if (rejoin_str_is(text, "ignore")) return;
    if (rejoin_str_is(text, "die")) OK(rejoin_context_die(context, "out of luck"));
    else if (rejoin_str_is(text, "refuse")) OK(rejoin_turn_fail(turn, 0, "not today"));
    else OK(rejoin_turn_start(turn, go_wrong, NULL, NULL));
}

TEST(each_way_of_failing_reaches_the_caller_with_its_cause) {
    stage s;
    open_stage(&s, agent_config(new_agent(unlucky, NULL)));
    expect_failure(ask(&s, "ignore"), REJOIN_ERR_FAILED, "without an answer");
    expect_failure(ask(&s, "refuse"), REJOIN_ERR_FAILED, "not today");
    expect_failure(ask(&s, "explain"), REJOIN_ERR_FAILED, "no model");
    expect_failure(ask(&s, "pass on"), REJOIN_ERR_FAILED, "invalid JSON");
    expect_failure(ask(&s, "shrug"), REJOIN_ERR_FAILED, "status -5");
    expect_failure(ask(&s, "log in"), REJOIN_ERR_RPC, "who are you");
    CHECK(rejoin_last_rpc_code() == -32000);
    expect_failure(ask(&s, "die"), REJOIN_ERR_AGENT_DOWN, "out of luck");
    expect_failure(ask(&s, "refuse"), REJOIN_ERR_FAILED, "not today");
    close_stage(&s);
}

static rejoin_status list_files(void *ran, rejoin_tool_output *output) {
    bump(ran);
    OK(rejoin_tool_output_write(output, S("two ")));
    return rejoin_tool_output_write(output, S("files"));
}

static rejoin_status use_tools(void *ran, const rejoin_work *work, const rejoin_prompt *prompt, rejoin_answer *answer) {
    (void)prompt;
    OK(rejoin_work_think(work, S("hmm")));
    OK(rejoin_work_say(work, S("looking")));
    OK(rejoin_work_update(work, S("{\"sessionUpdate\":\"plan\",\"entries\":[]}"), S("{\"mark\":1}")));
    rejoin_tool_call *call;
    OK(rejoin_tool_call_new(S("list"), false, &call));
    OK(rejoin_tool_call_set_field(call, "kind", S("\"search\"")));
    OK(rejoin_work_tool(work, call, list_files, ran));
    OK(rejoin_work_approve(work, call, NULL));
    rejoin_tool_call_free(call);

    OK(rejoin_tool_call_new_json(S("{\"toolCall\":{\"toolCallId\":\"rm\"},\"options\":"
                                   "[{\"optionId\":\"no\",\"name\":\"No\",\"kind\":\"reject_once\"}]}"), &call));
    EXPECT(REJOIN_ERR_NOT_ALLOWED, rejoin_work_tool(work, call, list_files, ran));
    char *option;
    EXPECT(REJOIN_ERR_NOT_ALLOWED, rejoin_work_approve(work, call, &option));
    OK(rejoin_answer_set_text(answer, S(option)));
    rejoin_string_free(option);
    rejoin_tool_call_free(call);
    return REJOIN_OK;
}

static void handy(void *ran, const rejoin_context *context, const rejoin_prompt *prompt, const rejoin_turn *turn) {
    (void)prompt;
    OK(rejoin_context_update(context, S("{\"sessionUpdate\":\"session_info_update\",\"title\":\"tidy\"}"), S("")));
    OK(rejoin_turn_start(turn, use_tools, ran, NULL));
    int released = 0;
    EXPECT(REJOIN_ERR_STATE, rejoin_turn_start(turn, use_tools, &released, bump));
    CHECK(released == 1);
}

TEST(work_streams_updates_and_runs_only_the_tools_that_are_allowed) {
    stage s;
    int ran = 0;
    open_stage(&s, agent_config(new_agent(handy, &ran)));
    rejoin_pending *pending;
    OK(rejoin_session_prompt_text(s.session, S("go"), rejoin_approver_deny_sensitive(), REJOIN_FOREVER, &pending));
    expect_answer(pending, "no");
    CHECK(count_of(&ran) == 1);
    const char *parts[] = {"agent_thought_chunk", "looking", "\"mark\":1", "search", "two files", "tidy"};
    for (size_t index = 0; index < sizeof parts / sizeof *parts; index++) CHECK(journal_has(&s, parts[index]));
    close_stage(&s);
}

typedef struct {
    rejoin_turn *turn;
    int ended;
} switchboard;

static rejoin_status call_home(void *data, const rejoin_work *work, const rejoin_prompt *prompt,
                               rejoin_answer *answer) {
    (void)data, (void)prompt;
    rejoin_message *message;
    EXPECT(REJOIN_ERR_TIMEOUT, rejoin_work_receive(work, 0, &message));
    OK(rejoin_work_send(work, rejoin_strn("\xff\0", 2)));
    OK(rejoin_work_receive(work, REJOIN_FOREVER, &message));
    OK(rejoin_answer_set_text(answer, rejoin_message_bytes(message)));
    rejoin_message_free(message);
    return REJOIN_OK;
}

static void connect_turn(void *state, const rejoin_context *context, const rejoin_prompt *prompt,
                         const rejoin_turn *turn) {
    (void)context, (void)prompt;
    OK(rejoin_turn_clone(turn, &((switchboard *)state)->turn));
    EXPECT(REJOIN_ERR_STATE, rejoin_turn_send(turn, S("early")));
    OK(rejoin_turn_start(turn, call_home, NULL, NULL));
}

static void reply(void *state, const rejoin_context *context, uint64_t turn_id, rejoin_str message) {
    (void)context;
    rejoin_turn *turn = ((switchboard *)state)->turn;
    CHECK(turn_id == rejoin_turn_id(turn) && message.len == 2 && memcmp(message.ptr, "\xff\0", 2) == 0);
    OK(rejoin_turn_send(turn, S("pong")));
}

static void hang_up(void *state, const rejoin_context *context, uint64_t turn_id, rejoin_outcome outcome) {
    (void)context;
    switchboard *board = (switchboard *)state;
    CHECK(turn_id == rejoin_turn_id(board->turn) && outcome == REJOIN_OUTCOME_COMPLETED);
    EXPECT(REJOIN_ERR_CANCELLED, rejoin_turn_send(board->turn, S("late")));
    rejoin_turn_free(board->turn);
    bump(&board->ended);
}

TEST(an_agent_and_its_work_exchange_bytes) {
    stage s;
    switchboard board = {NULL, 0};
    rejoin_agent *agent = new_agent(connect_turn, &board);
    OK(rejoin_agent_set_message_callback(agent, reply));
    OK(rejoin_agent_set_turn_ended_callback(agent, hang_up));
    open_stage(&s, agent_config(agent));
    expect_answer(ask(&s, "ping"), "pong");
    await_count(&board.ended, 1);
    close_stage(&s);
}

typedef struct {
    rejoin_turn *turns[2];
    int kept;
} shelf;

static void shelve(void *state, const rejoin_context *context, const rejoin_prompt *prompt, const rejoin_turn *turn) {
    (void)context, (void)prompt;
    shelf *kept = (shelf *)state;
    OK(rejoin_turn_clone(turn, &kept->turns[kept->kept]));
    bump(&kept->kept);
}

TEST(kept_turns_are_answered_later_from_any_thread) {
    stage s;
    shelf kept = {{NULL, NULL}, 0};
    rejoin_agent *agent = new_agent(shelve, &kept);
    EXPECT(REJOIN_ERR_INVALID, rejoin_agent_set_concurrency(agent, 0));
    OK(rejoin_agent_set_concurrency(agent, 2));
    open_stage(&s, agent_config(agent));
    rejoin_pending *first = ask(&s, "one"), *second = ask(&s, "two");
    await_count(&kept.kept, 2);
    OK(rejoin_turn_answer_text(kept.turns[1], S("later")));
    expect_answer(second, "later");
    rejoin_turn_free(kept.turns[0]);
    expect_failure(first, REJOIN_ERR_FAILED, "without an answer");
    close_stage(&s);
    rejoin_turn_free(kept.turns[1]);
}

static rejoin_status refuse_to_start(void *user_data, const rejoin_context *context, void **state) {
    (void)context;
    *state = user_data;
    return rejoin_fail(0, "no licence");
}

TEST(an_agent_that_refuses_to_start_leaves_no_session) {
    int released = 0;
    rejoin_agent *agent = new_agent(unlucky, &released);
    OK(rejoin_agent_set_start_callback(agent, refuse_to_start, bump));
    rejoin_config *config = agent_config(agent);
    stage s;
    OK(rejoin_host_new_in_memory(config, &s.host));
    rejoin_config_free(config);
    EXPECT(REJOIN_ERR_AGENT_DOWN, rejoin_session_new(s.host, "/", &s.session));
    CHECK(error_says("no licence"));
    rejoin_session_list *list;
    OK(rejoin_session_list_new(s.host, &list));
    CHECK(rejoin_session_list_count(list) == 0);
    rejoin_session_list_free(list);
    close_stage(&s);
    CHECK(count_of(&released) == 0);
}
