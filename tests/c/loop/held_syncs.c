// Linked with examples/c/loop.c, some of whose calls are wrapped.
//
// From epoll_create1 to rejoin_host_close, a sync ends only while the loop is in epoll_wait. So a call that waits for
// any sync never returns, and the alarm ends the test. No sync reaches the disk.

#define _GNU_SOURCE
#include <dirent.h>
#include <pthread.h>
#include <rejoin.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

#define MOST_THREADS 49
// Besides one for each session.
#define MOST_DESCRIPTORS 32

int __real_epoll_create1(int flags);
int __real_epoll_wait(int epoll, struct epoll_event *events, int most, int timeout);
void __real_rejoin_queue_free(rejoin_queue *queue);
rejoin_status __real_rejoin_host_close(const rejoin_host *host);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static bool is_held;
static long releases, held_syncs, peak_threads;

static void set_held(bool held) {
    pthread_mutex_lock(&lock);
    is_held = held;
    releases += !held;
    pthread_cond_broadcast(&released);
    pthread_mutex_unlock(&lock);
}

static int sync_when_released(void) {
    pthread_mutex_lock(&lock);
    held_syncs += is_held;
    for (long before = releases; is_held && releases == before;) pthread_cond_wait(&released, &lock);
    pthread_mutex_unlock(&lock);
    return 0;
}

int fsync(int descriptor) {
    return (void)descriptor, sync_when_released();
}

int fdatasync(int descriptor) {
    return (void)descriptor, sync_when_released();
}

int msync(void *start, size_t length, int flags) {
    return (void)start, (void)length, (void)flags, sync_when_released();
}

static long entries(const char *path) {
    long count = 0;
    DIR *directory = opendir(path);
    if (!directory) perror(path), abort();
    for (struct dirent *entry; (entry = readdir(directory));) count += entry->d_name[0] != '.';
    closedir(directory);
    return count;
}

int __wrap_epoll_create1(int flags) {
    alarm(900);
    set_held(true);
    return __real_epoll_create1(flags);
}

int __wrap_epoll_wait(int epoll, struct epoll_event *events, int most, int timeout) {
    long threads = entries("/proc/self/task");
    if (threads > peak_threads) peak_threads = threads;
    set_held(false);
    int count = __real_epoll_wait(epoll, events, most, timeout);
    set_held(true);
    return count;
}

void __wrap_rejoin_queue_free(rejoin_queue *queue) {
    long others = entries("/proc/self/fd") - entries("sessions");
    printf("at most %ld threads, %ld descriptors besides the sessions', %ld syncs held\n", peak_threads, others, held_syncs);
    if (peak_threads > MOST_THREADS || others > MOST_DESCRIPTORS || held_syncs == 0) exit(1);
    __real_rejoin_queue_free(queue);
}

rejoin_status __wrap_rejoin_host_close(const rejoin_host *host) {
    set_held(false);
    return __real_rejoin_host_close(host);
}
