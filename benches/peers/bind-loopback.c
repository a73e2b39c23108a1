/* ferrokinesis always listens on every interface. Preloaded, this confines its IPv4 sockets to loopback. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <string.h>

int bind(int descriptor, const struct sockaddr *address, socklen_t length) {
    int (*next)(int, const struct sockaddr *, socklen_t) = dlsym(RTLD_NEXT, "bind");
    if (address->sa_family != AF_INET) {
        return next(descriptor, address, length);
    }
    struct sockaddr_in confined;
    memcpy(&confined, address, sizeof confined);
    inet_pton(AF_INET, "127.0.0.1", &confined.sin_addr);
    return next(descriptor, (const struct sockaddr *)&confined, sizeof confined);
}
