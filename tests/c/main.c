// Runs every test, or those whose name contains the argument, each in a fresh directory under the current one.

#include <sys/stat.h>

#include "support.h"

#define LISTED(claim) TEST(claim);
#include "tests.inc"
#undef LISTED

static void run(const char *name, void (*test)(void)) {
    printf("%s ... ", name);
    fflush(stdout);
    CHECK(mkdir(name, 0700) == 0 && chdir(name) == 0);
    // A test that hangs is killed.
    alarm(120);
    test();
    CHECK(chdir("..") == 0);
    puts("ok");
}

int main(int argc, char **argv) {
    int passed = 0;
#define LISTED(claim) \
    if (argc < 2 || strstr(#claim, argv[1])) run(#claim, claim), passed++;
#include "tests.inc"
    printf("%d passed\n", passed);
    return passed == 0;
}
