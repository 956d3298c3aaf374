// The methods of the JSON call.

#include <poll.h>
#include <stdarg.h>

#include "support.h"

static char result[16384];

// A ' in the params stands for a ".
static rejoin_status call(const stage *s, const char *method, const char *format, ...) {
    char params[1024], *given;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(params, sizeof params, format, arguments);
    va_end(arguments);
    for (char *quote; (quote = strchr(params, '\''));) *quote = '"';
    rejoin_status status = rejoin_host_call(s->host, method, S(params), &given);
    snprintf(result, sizeof result, "%s", given ? given : "");
    rejoin_string_free(given);
    for (char *quote; (quote = strchr(result, '"'));) *quote = '\'';
    return status;
}

#define HAS(part) (strstr(result, part) != NULL)

static bool lists(const char *id) {
    char member[160];
    snprintf(member, sizeof member, "'sessionId':'%s'", id);
    return HAS(member);
}

static void take_id(char id[129]) {
    CHECK(sscanf(result, "{'sessionId':'%128[^']", id) == 1);
}

static int next_offset(void) {
    return atoi(strstr(result, "'next':") + strlen("'next':"));
}

static void open_with_two_turns(stage *s) {
    open_stage(s, counter_config());
    expect_answer(ask(s, "increment"), "count: 1");
    expect_answer(ask(s, "increment"), "count: 2");
}

TEST(the_json_call_creates_appends_lists_and_deletes) {
    stage s;
    char id[129];
    open_stage(&s, counter_config());
    OK(call(&s, "create", "{'cwd':'/work','retryKey':'once'}"));
    take_id(id);
    OK(call(&s, "create", "{'cwd':'/work','retryKey':'once'}"));
    CHECK(HAS(id));
    OK(call(&s, "append", "{'sessionId':'%s','kind':'note','payload':{'n':123456789012345678901234567890}}", s.id));
    CHECK(journal_has(&s, "123456789012345678901234567890"));
    OK(call(&s, "sync", "{'sessionId':'%s'}", s.id));
    OK(call(&s, "info", "{'sessionId':'%s'}", id));
    CHECK(HAS("'cwd':'/work'") && HAS("'state':'idle'"));
    OK(call(&s, "delete", "{'sessionId':'%s'}", id));
    OK(call(&s, "list", "{}"));
    CHECK(HAS(s.id) && !HAS(id));
    close_stage(&s);
}

TEST(the_json_call_searches_forks_and_pages_a_transcript_both_ways) {
    stage s;
    char fork[129];
    open_with_two_turns(&s);
    OK(call(&s, "search", "{'text':'COUNT:','limit':1}"));
    CHECK(HAS("'line':'count: 1'") && HAS("'hasMore':true") && !HAS("count: 2"));
    OK(call(&s, "search", "{'text':'count','cwd':'/elsewhere'}"));
    CHECK(HAS("'matches':[]") && HAS("'hasMore':false"));

    OK(call(&s, "transcript", "{'sessionId':'%s','limit':4}", s.id));
    CHECK(HAS("'type':'prompt'") && HAS("{'type':'text','data':'count: 2'}") && !HAS("count: 1"));
    OK(call(&s, "transcript", "{'sessionId':'%s','before':%d}", s.id, next_offset()));
    CHECK(HAS("count: 1") && !HAS("count: 2") && HAS("'next':null"));
    OK(call(&s, "transcript", "{'sessionId':'%s','from':1,'limit':4}", s.id));
    CHECK(HAS("count: 1") && !HAS("count: 2"));
    OK(call(&s, "transcript", "{'sessionId':'%s','from':%d}", s.id, next_offset()));
    CHECK(HAS("count: 2") && !HAS("count: 1") && HAS("'next':null"));

    OK(call(&s, "fork", "{'sessionId':'%s','turn':1,'cwd':'/forked'}", s.id));
    take_id(fork);
    OK(call(&s, "transcript", "{'sessionId':'%s'}", fork));
    CHECK(HAS("count: 1") && !HAS("count: 2") && HAS("'forked'"));
    OK(call(&s, "info", "{'sessionId':'%s'}", fork));
    CHECK(HAS(s.id) && HAS("'outcome':'completed'") && HAS("'cwd':'/forked'"));
    close_stage(&s);
}

TEST(the_json_call_packs_and_redacts) {
    stage s;
    char fork[129];
    open_with_two_turns(&s);
    OK(call(&s, "fork", "{'sessionId':'%s'}", s.id));
    take_id(fork);
    OK(call(&s, "pack", "{'sessionId':'%s'}", fork));
    OK(call(&s, "redact", "{'sessionId':'%s','secrets':['count: 1']}", fork));
    CHECK(HAS("'places':") && !HAS("'places':0"));
    OK(call(&s, "transcript", "{'sessionId':'%s'}", fork));
    CHECK(!HAS("count: 1") && HAS("count: 2"));
    close_stage(&s);
}

TEST(the_json_call_exports_prunes_and_imports) {
    stage s;
    char fork[129], *public_key;
    rejoin_key *key;
    rejoin_keyring *keyring;
    open_with_two_turns(&s);
    OK(rejoin_key_new(&key));
    OK(rejoin_key_save(key, "key"));
    OK(rejoin_key_public(key, &public_key));
    OK(rejoin_keyring_new(&keyring));
    OK(rejoin_keyring_insert(keyring, "ours", public_key));
    OK(rejoin_keyring_save(keyring, "keyring"));
    OK(call(&s, "fork", "{'sessionId':'%s'}", s.id));
    take_id(fork);

    OK(call(&s, "export", "{'sessionId':'%s','path':'signed','keyFile':'key','keyId':'ours'}", fork));
    OK(call(&s, "export", "{'sessionId':'%s','path':'lines','format':'jsonl'}", fork));
    EXPECT(REJOIN_ERR_IO, call(&s, "export", "{'sessionId':'%s','path':'signed'}", fork));
    EXPECT(REJOIN_ERR_UNKNOWN_SESSION, call(&s, "export", "{'sessionId':'absent','path':'nothing'}"));
    CHECK(access("nothing", F_OK) != 0);

    poll(NULL, 0, 2);  // An age is in milliseconds.
    for (int is_dry = 1; is_dry >= 0; is_dry--) {
        OK(call(&s, "prune", "{'olderThanMs':0,'dryRun':%s}", is_dry ? "true" : "false"));
        CHECK(lists(fork) && !lists(s.id));
    }
    EXPECT(REJOIN_ERR_UNKNOWN_SESSION, call(&s, "info", "{'sessionId':'%s'}", fork));
    EXPECT(REJOIN_ERR_INVALID, call(&s, "import", "{'path':'lines','keyringFile':'keyring'}"));
    OK(call(&s, "import", "{'path':'signed','keyringFile':'keyring','cwd':'/imported'}"));
    CHECK(HAS(fork));
    OK(call(&s, "info", "{'sessionId':'%s'}", fork));
    CHECK(HAS("'cwd':'/imported'"));
    rejoin_string_free(public_key);
    rejoin_keyring_free(keyring);
    rejoin_key_free(key);
    close_stage(&s);
}

// An agent that keeps its first turn and its latest call for the test, and echoes later prompts.
typedef struct {
    rejoin_turn *turn;
    rejoin_call *offer;
    int prompts, offers;
} kept;

static void keep_first_turn(void *state, const rejoin_context *context, const rejoin_prompt *prompt,
                            const rejoin_turn *turn) {
    kept *own = (kept *)state;
    (void)context;
    OK(own->turn ? rejoin_turn_answer_text(turn, rejoin_prompt_text(prompt)) : rejoin_turn_clone(turn, &own->turn));
    bump(&own->prompts);
}

static void keep_offer(void *state, const rejoin_context *context, const rejoin_call *offer) {
    kept *own = (kept *)state;
    (void)context;
    rejoin_call_free(own->offer);
    OK(rejoin_call_clone(offer, &own->offer));
    bump(&own->offers);
}

static rejoin_pending *open_in_mid_turn(stage *s, kept *own, const char *options) {
    rejoin_agent *agent = new_agent(keep_first_turn, own);
    OK(rejoin_agent_set_call_callback(agent, keep_offer));
    OK(rejoin_agent_set_options(agent, S(options)));
    open_stage(s, agent_config(agent));
    rejoin_pending *running = ask(s, "write it");
    await_count(&own->prompts, 1);
    return running;
}

TEST(a_steerable_agent_takes_a_steering_prompt_unless_that_was_withdrawn) {
    static kept own;
    stage s;
    char params[256];
    rejoin_queue *queue;
    const rejoin_queue_event *event;
    rejoin_pending *running = open_in_mid_turn(&s, &own, "{\"steerable\":true}");
    OK(call(&s, "steer", "{'sessionId':'%s','text':'use spaces','actor':'ada'}", s.id));
    CHECK(HAS("'turnId':2"));
    await_count(&own.offers, 1);
    OK(call(&s, "queue", "{'sessionId':'%s'}", s.id));
    CHECK(HAS("{'turnId':2,'actor':'ada','text':'use spaces','place':'steering'}"));
    OK(call(&s, "withdraw", "{'sessionId':'%s','turnId':2}", s.id));
    CHECK(HAS("'withdrawn':true"));
    EXPECT(REJOIN_ERR_CANCELLED, rejoin_call_respond(own.offer, S("{}")));

    OK(rejoin_queue_new(s.host, S("{}"), NULL, &queue));
    snprintf(params, sizeof params, "{\"sessionId\":\"%s\",\"prompt\":[{\"type\":\"text\",\"text\":\"tabs\"}]}", s.id);
    OK(rejoin_queue_call(queue, "steer", S(params), 5));
    OK(rejoin_queue_read(queue, REJOIN_FOREVER, &event));
    rejoin_pending *steering = event->pending;
    CHECK(event->event == REJOIN_EVENT_RESULT && steering);
    await_count(&own.offers, 2);
    CHECK(rejoin_str_is(rejoin_call_method(own.offer), "_session/steering"));
    CHECK(contains(rejoin_call_params(own.offer), "\"turnId\":1,\"text\":\"tabs\""));
    OK(rejoin_call_respond(own.offer, S("{}")));
    OK(rejoin_turn_answer_text(own.turn, S("with tabs")));
    OK(rejoin_queue_read(queue, REJOIN_FOREVER, &event));
    CHECK(event->event == REJOIN_EVENT_ANSWER && event->tag == 5);
    expect_answer(steering, "with tabs");
    expect_answer(running, "with tabs");
    CHECK(count_of(&own.prompts) == 1);
    rejoin_queue_free(queue);
    rejoin_call_free(own.offer);
    rejoin_turn_free(own.turn);
    close_stage(&s);
}

TEST(a_steering_prompt_for_any_other_agent_runs_next) {
    static kept own;
    stage s;
    rejoin_pending *running = open_in_mid_turn(&s, &own, "{}"), *later = ask(&s, "later");
    rejoin_subscription *reader = subscribe(&s, REJOIN_FROM_START);
    OK(call(&s, "steer", "{'sessionId':'%s','text':'sooner'}", s.id));
    while (!rejoin_str_is(read_until(reader, "{").kind, "turn_deferred")) {}
    OK(rejoin_turn_answer_text(own.turn, S("done")));
    expect_answer(running, "done");
    expect_answer(later, "later");
    OK(call(&s, "transcript", "{'sessionId':'%s'}", s.id));
    CHECK(HAS("sooner") && strstr(result, "sooner") < strstr(result, "later") && count_of(&own.offers) == 0);
    rejoin_subscription_free(reader);
    rejoin_turn_free(own.turn);
    close_stage(&s);
}

TEST(a_bad_json_call_names_its_flaw_and_quotes_no_value) {
    static const char *const flaws[][3] = {
        {"levitate", "{}", "no method"},
        {"prune", "{'olderThanMs':0,'dryrun':true}", "dryrun"},
        {"search", "{}", "`text` is missing"},
        {"search", "{'text':'a','limit':'secret'}", "`limit`"},
        {"search", "{'text':'a','limit':0}", "`limit`"},
        {"export", "{'sessionId':'a','path':'a','format':'secret'}", "`format`"},
        {"steer", "{'sessionId':'a','text':'secret','prompt':[]}", "either"},
        {"list", "['secret']", "wrong type"},
        {"list", "{secret", "invalid JSON"},
    };
    stage s;
    open_stage(&s, counter_config());
    for (size_t i = 0; i < sizeof flaws / sizeof *flaws; i++) {
        EXPECT(REJOIN_ERR_INVALID, call(&s, flaws[i][0], "%s", flaws[i][1]));
        CHECK(error_says(flaws[i][2]) && !error_says("secret"));
    }
    close_stage(&s);
}

TEST(the_json_call_and_a_feed_can_be_held_to_one_owner) {
    static const char *const methods[] = {"open", "info", "sync", "delete", "transcript", "fork", "queue"};
    stage s;
    char own[129], second[129], cursor[256];
    rejoin_queue *queue;
    const rejoin_queue_event *event;
    rejoin_config *config = counter_config();
    OK(rejoin_config_set_limit(config, "sessions_per_owner", 2));
    open_stage(&s, config);
    expect_answer(ask(&s, "increment"), "count: 1");
    OK(rejoin_queue_new(s.host, S("{\"feed\":true,\"owner\":\"acme\"}"), NULL, &queue));
    OK(call(&s, "create", "{'cwd':'/','owner':'acme'}"));
    take_id(own);
    OK(rejoin_queue_read(queue, 0, &event));
    CHECK(contains(event->json, own));
    rejoin_queue_free(queue);

    for (size_t i = 0; i < sizeof methods / sizeof *methods; i++) {
        EXPECT(REJOIN_ERR_UNKNOWN_SESSION, call(&s, methods[i], "{'sessionId':'%s','owner':'globex'}", own));
    }
    EXPECT(REJOIN_ERR_UNKNOWN_SESSION, call(&s, "steer", "{'sessionId':'%s','owner':'globex','text':'get'}", own));
    EXPECT(REJOIN_ERR_UNKNOWN_SESSION, call(&s, "withdraw", "{'sessionId':'%s','owner':'globex','turnId':1}", own));
    OK(call(&s, "search", "{'text':'count','owner':'acme'}"));
    CHECK(HAS("'matches':[]"));
    OK(call(&s, "fork", "{'sessionId':'%s','owner':'acme'}", own));
    take_id(second);
    EXPECT(REJOIN_ERR_LIMIT, call(&s, "create", "{'cwd':'/','owner':'acme'}"));
    OK(call(&s, "usage", "{'owner':'acme'}"));
    CHECK(HAS("'sessions':2"));
    OK(call(&s, "list", "{'owner':'acme','limit':1}"));
    CHECK(HAS("'owner':'acme'") && lists(own) != lists(second));
    bool had_own = lists(own);
    CHECK(sscanf(strstr(result, "'next':"), "'next':'%255[^']", cursor) == 1);
    OK(call(&s, "list", "{'owner':'acme','cursor':'%s'}", cursor));
    CHECK(HAS("'next':null") && !HAS(s.id) && lists(had_own ? second : own));
    EXPECT(REJOIN_ERR_INVALID, call(&s, "list", "{'owner':null}"));
    EXPECT(REJOIN_ERR_INVALID, call(&s, "prune", "{'owner':'acme','olderThanMs':0}"));
    close_stage(&s);
}

static rejoin_status admit_tenants(void *keyring, const rejoin_access_request *request, rejoin_grant **grant) {
    if (strcmp(request->operation, "list") == 0) return REJOIN_ERR_DENIED;
    rejoin_status status = request->token ? rejoin_keyring_verify((rejoin_keyring *)keyring, request->token,
                                                                  request->session_id, request->transport, NULL, grant)
                                          : rejoin_grant_new(request->session_id, "bob", REJOIN_SCOPE_CONTROL, "test", grant);
    if (status != REJOIN_OK) return status;
    if (!request->token) OK(rejoin_grant_set_options(*grant, S("{\"tenant\":\"globex\"}")));
    EXPECT(REJOIN_ERR_INVALID, rejoin_grant_set_options(*grant, S("{\"except\":[\"levitate\"]}")));
    return rejoin_grant_set_options(*grant, S("{\"folder\":\"/tenants\",\"except\":[\"delete\"]}"));
}

TEST(a_policy_admits_tenants_by_a_token_or_by_a_grant_of_its_own) {
    stage s;
    client c;
    char token[2048], own[129], *public_key;
    rejoin_key *key;
    rejoin_keyring *keyring;
    OK(rejoin_key_new(&key));
    OK(rejoin_key_save(key, "key"));
    OK(rejoin_key_public(key, &public_key));
    OK(rejoin_keyring_new(&keyring));
    OK(rejoin_keyring_insert(keyring, "ours", public_key));
    rejoin_config *config = counter_config();
    OK(rejoin_config_set_policy(config, admit_tenants, keyring, NULL));
    open_stage(&s, config);
    OK(call(&s, "token", "{'owner':'acme','actor':'ada','scope':'control','keyFile':'key','keyId':'ours'}"));
    CHECK(sscanf(result, "{'token':'%2047[^']", token) == 1);

    connect_socket(&c, s.host, NULL);
    send_line(&c, "{'jsonrpc':'2.0','id':1,'method':'session/new','params':{'cwd':'/','mcpServers':[],"
                  "'_meta':{'raxol.io':{'capability':'%s'}}}}", token);
    await_line(&c, "\"result\"");
    OK(call(&s, "list", "{'owner':'acme'}"));
    CHECK(HAS("'cwd':'/tenants'") && sscanf(result, "{'sessions':[{'sessionId':'%128[^']", own) == 1);
    rejoin_attach *attach;
    rejoin_subscription *reader;
    OK(rejoin_attach_new(&attach));
    OK(rejoin_attach_set_token(attach, token));
    EXPECT(REJOIN_ERR_DENIED, rejoin_subscription_new(s.host, s.id, REJOIN_FROM_START, attach, &reader));
    OK(rejoin_subscription_new(s.host, own, REJOIN_FROM_START, attach, &reader));
    rejoin_subscription_free(reader);
    rejoin_attach_free(attach);
    send_line(&c, "{'jsonrpc':'2.0','id':2,'method':'session/new','params':{'cwd':'/','mcpServers':[]}}");
    await_line(&c, "\"id\":2");
    OK(call(&s, "list", "{'owner':'globex'}"));
    CHECK(sscanf(result, "{'sessions':[{'sessionId':'%128[^']", own) == 1);
    send_request(&c, 3, "session/delete", own, "");
    await_line(&c, "denied");
    send_line(&c, "{'jsonrpc':'2.0','id':4,'method':'session/list','params':{}}");
    await_line(&c, "denied");
    disconnect(&c);
    close_stage(&s);
    rejoin_string_free(public_key);
    rejoin_keyring_free(keyring);
    rejoin_key_free(key);
}
