// A turn's state, its cancel hooks, and what the host counts of it.

#include <sched.h>

#include "support.h"

typedef struct {
    char text[64];
    int records, most;
} notes;

static rejoin_status gather(void *data, const rejoin_record *record) {
    notes *seen = (notes *)data;
    if (++seen->records == seen->most) return rejoin_fail(0, "enough");
    if (!rejoin_str_is(record->kind, "note")) return REJOIN_OK;
    CHECK(record->turn_id != 0);
    strncat(seen->text, record->payload.ptr, record->payload.len);
    return REJOIN_OK;
}

static rejoin_status recite(void *data, const rejoin_work *work, const rejoin_prompt *prompt, rejoin_answer *answer) {
    const rejoin_context *context = (const rejoin_context *)data;
    notes all = {"", 0, 0}, two = {"", 0, 2};
    OK(rejoin_work_append(work, S("note"), rejoin_prompt_text(prompt), NULL));
    EXPECT(REJOIN_ERR_FAILED, rejoin_context_history(context, REJOIN_FROM_START, gather, &two));
    CHECK(two.records == 2 && error_says("enough"));
    EXPECT(REJOIN_ERR_PAST_END, rejoin_context_history(context, 1000, gather, &all));
    OK(rejoin_context_history(context, REJOIN_FROM_START, gather, &all));
    return rejoin_answer_set_text(answer, S(all.text));
}

TEST(work_finds_in_its_history_what_earlier_turns_appended) {
    stage s;
    char *metrics;
    open_working_stage(&s, recite);
    expect_answer(ask(&s, "1"), "1");
    expect_answer(ask(&s, "2"), "12");
    OK(rejoin_host_close(s.host));
    OK(rejoin_host_metrics(s.host, &metrics));
    CHECK(strstr(metrics, "\nrejoin_turn_seconds_count 2\n") != NULL);
    rejoin_string_free(metrics);
    close_stage(&s);
}

static int waiting, hook_began, hook_may_end, hook_ended;

static void slow_hook(void *data) {
    (void)data;
    bump(&hook_began);
    await_count(&hook_may_end, 1);
    // Without the wait in the guard's free, this lets the work get ahead.
    sched_yield();
    bump(&hook_ended);
}

static rejoin_status guard_hooks(void *data, const rejoin_work *work, const rejoin_prompt *prompt,
                                 rejoin_answer *answer) {
    (void)data, (void)prompt, (void)answer;
    rejoin_cancel_guard *guard;
    int removed = 0, late = 0;
    OK(rejoin_work_on_cancel_scoped(work, bump, &removed, &guard));
    rejoin_cancel_guard_free(guard);
    OK(rejoin_work_on_cancel_scoped(work, slow_hook, NULL, &guard));
    CHECK(rejoin_work_cancel_reason(work) == REJOIN_CANCEL_REASON_NONE);
    bump(&waiting);
    await_count(&hook_began, 1);
    bump(&hook_may_end);
    rejoin_cancel_guard_free(guard);
    CHECK(count_of(&hook_ended) == 1 && count_of(&removed) == 0);

    OK(rejoin_work_on_cancel_scoped(work, bump, &late, &guard));
    CHECK(late == 1);
    rejoin_cancel_guard_free(guard);
    CHECK(rejoin_work_cancel_reason(work) == REJOIN_CANCEL_REASON_REQUESTED);
    return rejoin_work_append(work, S("note"), S("\"too late\""), NULL);
}

TEST(a_freed_guard_means_that_its_hook_is_over_or_never_runs) {
    stage s;
    open_working_stage(&s, guard_hooks);
    rejoin_pending *pending = ask(&s, "go");
    await_count(&waiting, 1);
    OK(rejoin_pending_cancel_and_wait(pending, NULL));
    CHECK(rejoin_pending_cancel_reason(pending) == REJOIN_CANCEL_REASON_REQUESTED && !journal_has(&s, "too late"));
    rejoin_pending_free(pending);
    close_stage(&s);
}

TEST(a_deadline_is_told_from_a_cancel) {
    stage s;
    rejoin_pending *pending;
    open_stage(&s, counter_config());
    OK(rejoin_session_prompt_text(s.session, S("hold"), rejoin_approver_allow_all(), 1, &pending));
    EXPECT(REJOIN_ERR_CANCELLED, rejoin_pending_wait(pending, REJOIN_FOREVER, NULL));
    CHECK(rejoin_pending_cancel_reason(pending) == REJOIN_CANCEL_REASON_DEADLINE);
    rejoin_pending_free(pending);
    close_stage(&s);
}

static rejoin_turn *kept_turn;
static int kept;

static void keep_turn(void *state, const rejoin_context *context, const rejoin_prompt *prompt,
                      const rejoin_turn *turn) {
    (void)state, (void)context, (void)prompt;
    OK(rejoin_turn_clone(turn, &kept_turn));
    bump(&kept);
}

TEST(the_limit_on_waiting_bytes_refuses_a_prompt_by_name) {
    stage s;
    rejoin_pending *refused;
    rejoin_config *config = agent_config(new_agent(keep_turn, NULL));
    OK(rejoin_config_set_limit(config, "agent_threads", 1));
    OK(rejoin_config_set_limit(config, "disk_threads", 1));
    OK(rejoin_config_set_limit(config, "waiting_bytes", 1));
    open_stage(&s, config);
    rejoin_pending *running = ask(&s, "first");
    await_count(&kept, 1);
    rejoin_pending *queued = ask(&s, "second");
    EXPECT(REJOIN_ERR_LIMIT,
           rejoin_session_prompt_text(s.session, S("third"), rejoin_approver_allow_all(), REJOIN_FOREVER, &refused));
    CHECK(error_says("waiting_bytes"));
    close_stage(&s);
    rejoin_turn_free(kept_turn);
    rejoin_pending_free(running);
    rejoin_pending_free(queued);
}
