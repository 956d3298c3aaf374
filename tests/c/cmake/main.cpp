// Built with the installed CMake package.

#include <rejoin.h>

#include <iostream>
#include <memory>

int main() {
    rejoin_host *opened = nullptr;
    char *created = nullptr;
    bool failed = rejoin_host_new_in_memory(nullptr, &opened)
               || rejoin_host_call(opened, "create", rejoin_cstr(R"({"cwd":"/"})"), &created);
    std::unique_ptr<rejoin_host, decltype(&rejoin_host_free)> host(opened, rejoin_host_free);
    std::unique_ptr<char, decltype(&rejoin_string_free)> result(created, rejoin_string_free);
    std::cout << (failed ? rejoin_last_error() : result.get()) << '\n';
    return failed || rejoin_version_number() != REJOIN_VERSION_NUMBER;
}
