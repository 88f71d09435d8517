/*
 * Add this file to a game's Emscripten link line if the game needs more of a LAN than the script tag can give it:
 *
 *   - setsockopt succeeds for the options of a LAN game, such as SO_BROADCAST and SO_REUSEADDR.
 *   - getifaddrs lists the room as a network interface.
 *   - gethostname gives the page's address in the room, in a game with threads too.
 *   - A game that is linked with --closure can join the room.
 *
 * No script can do these alone, as the calls end inside Emscripten's C library, and Closure hides its socket layer.
 * The game's source stays as it is.
 */

#ifndef _DEFAULT_SOURCE
#define _DEFAULT_SOURCE
#endif

#include <arpa/inet.h>
#include <emscripten.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* tollbridge.js takes a listen with this backlog for SO_REUSEADDR. */
#define SHARE_PORT (-0x7462)

struct interface {
  struct ifaddrs entry;
  struct sockaddr_in address, netmask, broadcast;
};

/*
 * tollbridge.js wraps this import, and reads what it returns. Closure renames the keys of `renamed` as it does in the
 * socket layer, and leaves the strings alone.
 */
EM_JS(void, tollbridge_describe_layer, (void), {
  return {
    "tollbridgeLayer": SOCKFS,
    "renamed": {
      createSocket: "createSocket", websocket_sock_ops: "websocket_sock_ops", emit: "emit",
      family: "family", type: "type", protocol: "protocol", error: "error", recv_queue: "recv_queue", sock_ops: "sock_ops",
      saddr: "saddr", sport: "sport", daddr: "daddr", dport: "dport", stream: "stream", fd: "fd", flags: "flags",
      bind: "bind", listen: "listen", accept: "accept", connect: "connect", sendmsg: "sendmsg", recvmsg: "recvmsg",
      poll: "poll", ioctl: "ioctl", close: "close", addr: "addr", port: "port"
    }
  };
});

/* This runs on the page's own thread, before the game's constructors. */
__attribute__((constructor(101))) static void describe_layer(void) { tollbridge_describe_layer(); }

/* In a room, even a socket that is not bound has the page's address. `used` keeps SOCKFS in a build with no other socket. */
__attribute__((used)) static struct in_addr own_address(void) {
  struct sockaddr_in own = {0};
  socklen_t size = sizeof own;
  int probe = socket(AF_INET, SOCK_DGRAM, 0);
  getsockname(probe, (struct sockaddr *)&own, &size);
  close(probe);
  if (own.sin_addr.s_addr == INADDR_ANY) own.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  return own.sin_addr;
}

static struct sockaddr *set_address(struct sockaddr_in *to, in_addr_t address) {
  to->sin_family = AF_INET;
  to->sin_addr.s_addr = address;
  return (struct sockaddr *)to;
}

/* A room delivers broadcasts and multicasts unasked, and has no buffers or delays to tune. */
int setsockopt(int fd, int level, int name, const void *value, socklen_t size) {
  if (level != SOL_SOCKET && level != IPPROTO_IP && level != IPPROTO_IPV6 && level != IPPROTO_TCP) {
    errno = ENOPROTOOPT;
    return -1;
  }
  int is_reuse = level == SOL_SOCKET && (name == SO_REUSEADDR || name == SO_REUSEPORT);
  if (is_reuse && size > 0 && *(const char *)value) listen(fd, SHARE_PORT);
  return 0;
}

int gethostname(char *name, size_t size) {
  struct in_addr own = own_address();
  return inet_ntop(AF_INET, &own, name, size) ? 0 : -1;
}

int getifaddrs(struct ifaddrs **list) {
  static char name[] = "eth0";
  struct interface *room = (struct interface *)calloc(1, sizeof *room);
  if (!room) return -1;
  in_addr_t address = own_address().s_addr, netmask = htonl(0xffffff00);
  room->entry.ifa_name = name;
  room->entry.ifa_flags = IFF_UP | IFF_RUNNING | IFF_BROADCAST | IFF_MULTICAST;
  room->entry.ifa_addr = set_address(&room->address, address);
  room->entry.ifa_netmask = set_address(&room->netmask, netmask);
  room->entry.ifa_broadaddr = set_address(&room->broadcast, address | ~netmask);
  *list = &room->entry;
  return 0;
}

void freeifaddrs(struct ifaddrs *list) { free(list); }
