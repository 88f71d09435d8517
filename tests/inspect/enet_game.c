/* Plays a small game over the real ENet library on loopback, and writes its datagrams as a pcap.
 *
 *   cc enet_game.c -lenet -o enet_game && ./enet_game unreliable 1200 | gzip -9n > enet-game.pcap.gz
 *
 * Two clients each send an input on every tick, and the server sends each a state. `unreliable` and
 * `reliable` say how, and `channels` spreads unreliable ones over two channels. A client also sends
 * a reliable line of chat now and then, and ENet adds its own pings and acknowledgements. */
#include <enet/enet.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

enum { CLIENTS = 2, CHANNELS = 3, TICK_MICROSECONDS = 16000, LINKTYPE_RAW = 101 };

static int record(ENetHost *host, ENetEvent *event) {
    (void)event;
    struct timeval now;
    gettimeofday(&now, NULL);
    uint32_t size = 28 + host->receivedDataLength;
    uint32_t header[] = {now.tv_sec, now.tv_usec, size, size};
    uint16_t ip[] = {0x4500, size, 0, 0, 0x4011, 0, 0x7f00, 1, 0x7f00, 1,
                     host->receivedAddress.port, host->address.port, size - 20, 0};
    for (size_t i = 0; i < sizeof ip / sizeof *ip; i++) ip[i] = ENET_HOST_TO_NET_16(ip[i]);
    fwrite(header, sizeof header, 1, stdout);
    fwrite(ip, sizeof ip, 1, stdout);
    fwrite(host->receivedData, host->receivedDataLength, 1, stdout);
    return 0;
}

static ENetHost *open_host(void) {
    ENetAddress address = {0};
    enet_address_set_host_ip(&address, "127.0.0.1");
    ENetHost *host = enet_host_create(&address, CLIENTS, CHANNELS, 0, 0);
    if (!host) exit(1);
    host->intercept = record;
    return host;
}

static void send_text(ENetPeer *peer, int channel, const char *text, size_t size, int flags) {
    if (peer->state == ENET_PEER_STATE_CONNECTED)
        enet_peer_send(peer, channel, enet_packet_create(text, size, flags));
}

static void serve(ENetHost *host) {
    ENetEvent event;
    while (enet_host_service(host, &event, 0) > 0)
        if (event.type == ENET_EVENT_TYPE_RECEIVE) enet_packet_destroy(event.packet);
}

int main(int count, char **arguments) {
    if (count != 3 || enet_initialize()) return 2;
    int flags = strcmp(arguments[1], "reliable") ? 0 : ENET_PACKET_FLAG_RELIABLE;
    int channels = strcmp(arguments[1], "channels") ? 1 : 2;
    uint32_t header[] = {0xa1b2c3d4, 0x00040002, 0, 0, 65535, LINKTYPE_RAW};
    fwrite(header, sizeof header, 1, stdout);

    ENetHost *server = open_host(), *clients[CLIENTS];
    for (int i = 0; i < CLIENTS; i++)
        enet_host_connect(clients[i] = open_host(), &server->address, CHANNELS, 0);
    for (int tick = 0; tick < atoi(arguments[2]); tick++) {
        for (int i = 0; i < CLIENTS; i++) {
            char data[12] = {rand() % 4, rand() % 4};
            send_text(clients[i]->peers, 1 + rand() % channels, data, 2 + rand() % 3, flags);
            if (rand() % 100 == 0)
                send_text(clients[i]->peers, 0, "good game", 9, ENET_PACKET_FLAG_RELIABLE);
            serve(clients[i]);
            send_text(&server->peers[i], 1 + rand() % channels, data, 8 + rand() % 4, flags);
            serve(server);
        }
        usleep(TICK_MICROSECONDS);
    }
    return 0;
}
