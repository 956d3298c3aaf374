// A reader leaves in the middle of a turn and rejoins by offset. What it saw is then compared with the journal, as a
// new host reads it from disk. It exits with 1 if they differ.
//
//     cc reattach.c $(pkg-config --cflags --libs rejoin) -o reattach && ./reattach

#define _XOPEN_SOURCE 700
#define _DARWIN_C_SOURCE
#include <inttypes.h>
#include <rejoin.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CHUNKS "200"
#define PATIENCE_MS 30000

static void require(bool holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "reattach: %s\n", what);
    exit(1);
}

static void must(rejoin_status status) {
    require(status == REJOIN_OK, rejoin_last_error());
}

// Every record that a reader was given, one to a line.
typedef struct {
    FILE *lines;
    char *text;
    size_t size;
    uint64_t records;
} transcript;

static void begin(transcript *seen) {
    seen->records = 0;
    seen->lines = open_memstream(&seen->text, &seen->size);
    require(seen->lines != NULL, "out of memory");
}

// Reads one event. If it is a record, this notes it and returns its line; otherwise it returns NULL.
static const char *read_line(rejoin_subscription *reader, transcript *seen) {
    rejoin_event event;
    rejoin_record record;
    must(rejoin_subscription_read(reader, PATIENCE_MS, &event, &record));
    if (event != REJOIN_EVENT_RECORD) return NULL;

    long start = ftell(seen->lines);
    fprintf(seen->lines, "%" PRIu64 " %" PRIu64 " %.*s %.*s\n", record.offset, record.time_ms, (int)record.kind.len,
            record.kind.ptr, (int)record.payload.len, record.payload.ptr);
    require(fflush(seen->lines) == 0, "out of memory");
    seen->records++;
    return seen->text + start;
}

static void read_until(rejoin_subscription *reader, transcript *seen, const char *wanted) {
    const char *line;
    do line = read_line(reader, seen);
    while (!line || !strstr(line, wanted));
}

static rejoin_pending *ask(rejoin_session *session, const char *text) {
    rejoin_pending *turn;
    must(rejoin_session_prompt_text(session, rejoin_cstr(text), rejoin_approver_allow_all(), PATIENCE_MS, &turn));
    return turn;
}

int main(void) {
    char directory[] = "/tmp/rejoin-reattach-XXXXXX", id[129];
    require(mkdtemp(directory) != NULL, "cannot make a directory");
    rejoin_config *config;
    rejoin_host *host;
    rejoin_session *session;
    rejoin_subscription *reader;
    transcript seen, stored;
    must(rejoin_config_new(&config));
    must(rejoin_config_set_counter_agent(config));
    must(rejoin_host_new(config, directory, &host));
    must(rejoin_session_new(host, directory, &session));
    snprintf(id, sizeof id, "%s", rejoin_session_id(session));
    begin(&seen);

    // Stream a turn, and drop the reader midway. Two values are all that it needs to come back.
    must(rejoin_subscription_new(host, id, REJOIN_FROM_START, NULL, &reader));
    rejoin_pending *turn = ask(session, "stream " CHUNKS " 5");
    read_until(reader, &seen, "\"20 \"");
    uint64_t next = rejoin_subscription_next_offset(reader);
    rejoin_attach *attach;
    must(rejoin_attach_new(&attach));
    must(rejoin_attach_set_epoch(attach, rejoin_subscription_epoch(reader)));
    rejoin_subscription_free(reader);
    printf("left after offset %" PRIu64 "\n", next - 1);

    // The turn goes on with nobody reading. Rejoin: first comes what was missed, then the live tail.
    bool running = rejoin_pending_wait(turn, 100, NULL) == REJOIN_ERR_TIMEOUT;
    must(rejoin_subscription_new(host, id, next, attach, &reader));
    rejoin_attach_free(attach);
    printf("rejoined at offset %" PRIu64 ", %" PRIu64 " records behind, with the turn %s\n", next,
           rejoin_subscription_high_watermark(reader) + 1 - next, running ? "still running" : "over");
    read_until(reader, &seen, " turn_completed ");
    must(rejoin_pending_wait(turn, PATIENCE_MS, NULL));
    rejoin_pending_free(turn);

    // Cancel a turn that would otherwise never end. It still gets its one answer.
    turn = ask(session, "hold");
    read_until(reader, &seen, "in_progress");
    must(rejoin_pending_cancel(turn));
    require(rejoin_pending_wait(turn, PATIENCE_MS, NULL) == REJOIN_ERR_CANCELLED, "the held turn was not cancelled");
    read_until(reader, &seen, " turn_completed ");
    puts("cancelled a held turn");
    rejoin_pending_free(turn);
    rejoin_subscription_free(reader);
    rejoin_session_free(session);
    rejoin_host_free(host);

    // Reopen the directory, and read the history up to its end.
    must(rejoin_host_new(config, directory, &host));
    must(rejoin_subscription_new(host, id, REJOIN_FROM_START, NULL, &reader));
    begin(&stored);
    while (read_line(reader, &stored)) {}
    rejoin_subscription_free(reader);
    must(rejoin_host_delete(host, id));
    rejoin_host_free(host);
    rejoin_config_free(config);
    rmdir(directory);

    fclose(seen.lines);
    fclose(stored.lines);
    printf("the reader saw %" PRIu64 " records, and the journal holds %" PRIu64 "\n", seen.records, stored.records);
    require(strcmp(seen.text, stored.text) == 0, "history plus live differs from the journal");
    puts("history plus live equals the journal");
    free(seen.text);
    free(stored.text);
    return 0;
}
