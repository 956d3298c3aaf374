// Runs every test, or those whose name contains the argument, each in a fresh directory under the current one.

#include <sys/stat.h>
#include <sys/wait.h>

#include "support.h"

#define TEST_LISTED(claim) TEST(claim);
#define TEST_ALONE_LISTED(claim) TEST(claim);
#include "tests.inc"
#undef TEST_LISTED
#undef TEST_ALONE_LISTED

static void run(const char *name, void (*test)(void)) {
    printf("%s ... ", name);
    fflush(stdout);
    CHECK(mkdir(name, 0700) == 0 && chdir(name) == 0);
    // A test that hangs is killed.
    alarm(120);
    test();
    CHECK(chdir("..") == 0);
    puts("ok");
    fflush(stdout);
}

// The library has not been used yet, so the child may use it.
static void run_alone(const char *name, void (*test)(void)) {
    int status;
    pid_t child = fork();
    if (child == 0) run(name, test), _exit(0);
    CHECK(waitpid(child, &status, 0) == child);
    if (WIFSIGNALED(status)) fprintf(stderr, "killed by the signal %d\n", WTERMSIG(status));
    CHECK(status == 0);
}

int main(int argc, char **argv) {
    int passed = 0;
#define RUN(how, claim) \
    if (argc < 2 || strstr(#claim, argv[1])) how(#claim, claim), passed++;
#define TEST_LISTED(claim) RUN(run, claim)
#define TEST_ALONE_LISTED(claim) RUN(run_alone, claim)
    // Sorted, so those that run alone come first.
#include "tests.inc"
    printf("%d passed\n", passed);
    return passed == 0;
}
