/* A process dies and leaves a child behind, which must not make it look alive. */
#define _POSIX_C_SOURCE 200809L

#include <sys/socket.h>
#include <sys/wait.h>
#include <tagwire.h>
#include <unistd.h>

#include "require.h"

static tagwire_endpoint *endpoint;
static uint32_t peer;

static void meet(int line) {
    const uint8_t *mine;
    uint8_t theirs[256];
    size_t len;
    REQUIRE(tagwire_open(NULL, &endpoint) == TAGWIRE_OK);
    REQUIRE(tagwire_address(endpoint, &mine, &len) == TAGWIRE_OK && write(line, mine, len) > 0);
    len = read(line, theirs, sizeof theirs);
    REQUIRE(tagwire_add_peer(endpoint, theirs, len, &peer) == TAGWIRE_OK);
}

static tagwire_status give(void) {
    return tagwire_send(endpoint, TAGWIRE_ARGS(tagwire_send_args, .peer = peer));
}

static tagwire_status take(void) {
    return tagwire_recv(endpoint, TAGWIRE_ARGS(tagwire_recv_args, .source = peer), NULL);
}

int main(void) {
    int line[2], status;
    char byte;
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, line) == 0);
    if (fork() == 0) {
        close(line[0]);
        meet(line[1]);
        REQUIRE(take() == TAGWIRE_OK);
        /* One child closes the endpoint and exits, which the parent does not notice. */
        if (fork() == 0) return tagwire_close(endpoint);
        REQUIRE(wait(&status) > 0 && status == 0);
        REQUIRE(give() == TAGWIRE_OK && take() == TAGWIRE_OK);
        /* Another lasts as long as the survivor. */
        pid_t child = fork();
        _exit(child == 0 ? read(line[1], &byte, 1) != 0 : child < 0);
    }
    close(line[1]);
    meet(line[0]);
    REQUIRE(give() == TAGWIRE_OK && take() == TAGWIRE_OK && give() == TAGWIRE_OK);
    REQUIRE(take() == TAGWIRE_ERR_PEER_LOST);
    REQUIRE(wait(&status) > 0 && status == 0);
    puts(tagwire_last_error());
    return 0;
}
