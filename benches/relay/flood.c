/* flood: sends datagrams to a port of 127.0.0.1 as fast as it can, each from a new loopback address.
 *
 *   flood PORT WAIT_SECONDS SECONDS
 *
 * Sources count up through 127.64.0.0/10. Prints how many datagrams it sent a second. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { BATCH = 32, FIRST_SOURCE = 0x7f400000, SOURCES = 1 << 22 };

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    if (argc != 4) return fputs("usage: flood PORT WAIT_SECONDS SECONDS\n", stderr), 2;
    struct sockaddr_in to = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    if (bind(fd, (const void *)&to, sizeof to)) return perror("flood"), 1;
    to.sin_port = htons(atoi(argv[1]));

    static char payload[100];
    static _Alignas(struct cmsghdr) char control[BATCH][CMSG_SPACE(sizeof(struct in_pktinfo))];
    struct iovec vector = {payload, sizeof payload};
    struct mmsghdr batch[BATCH];
    for (int i = 0; i < BATCH; i++) {
        batch[i].msg_hdr = (struct msghdr){.msg_name = &to, .msg_namelen = sizeof to,
                                           .msg_iov = &vector, .msg_iovlen = 1,
                                           .msg_control = control[i], .msg_controllen = sizeof control[i]};
        *CMSG_FIRSTHDR(&batch[i].msg_hdr) = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof(struct in_pktinfo)), .cmsg_level = IPPROTO_IP, .cmsg_type = IP_PKTINFO};
    }

    usleep(atof(argv[2]) * 1e6);
    double seconds = atof(argv[3]), end = now() + seconds;
    unsigned long sent = 0;
    while (now() < end) {
        for (int i = 0; i < BATCH; i++) {
            struct in_pktinfo source = {.ipi_spec_dst.s_addr = htonl(FIRST_SOURCE + (sent + i) % SOURCES)};
            memcpy(CMSG_DATA(CMSG_FIRSTHDR(&batch[i].msg_hdr)), &source, sizeof source);
        }
        int count = sendmmsg(fd, batch, BATCH, 0);
        if (count < 0) return perror("flood"), 1;
        sent += count;
    }
    printf("%.0f\n", sent / seconds);
}
