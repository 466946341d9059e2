/* Scores standard input on a streamdet server, counting each sample once even if the server restarts.
 *
 *     cc sender.c -o sender -lzmq -lmsgpackc
 *     echo "1.5, 2" | ./sender tcp://127.0.0.1:5557 pump
 *
 * A line in is one sample, and a line out is its score and level. A refused sample prints "nan -1", as an
 * unjudged one does, so the lines stay paired; the reason goes to standard error and the exit status is 1.
 * Assumes a little-endian machine. The messages are described in docs/protocol.md.
 */
#define _DEFAULT_SOURCE
#include <err.h>
#include <msgpack.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zmq.h>

static const int TIMEOUT_MS = 2000, LINGER_MS = 0;
static const size_t MAX_FRAME = 8 << 20; /* A larger one is never answered, so it would be resent for ever. */
static const char SEPARATORS[] = " ,\t\r\n";
static void *context, *dealer;

/* Closing the old socket discards what it had queued, and any late reply with it. */
static void reconnect(const char *endpoint) {
    if (dealer) zmq_close(dealer);
    dealer = zmq_socket(context, ZMQ_DEALER);
    zmq_setsockopt(dealer, ZMQ_RCVTIMEO, &TIMEOUT_MS, sizeof TIMEOUT_MS);
    zmq_setsockopt(dealer, ZMQ_LINGER, &LINGER_MS, sizeof LINGER_MS);
    if (zmq_connect(dealer, endpoint)) errx(2, "cannot connect to %s: %s", endpoint, zmq_strerror(errno));
}

/* Sends the same bytes until they are answered. The server knows a repeat by its source, run, seq and values. */
static void exchange(const char *endpoint, const msgpack_sbuffer *message, zmq_msg_t *reply) {
    while (zmq_send(dealer, message->data, message->size, 0) < 0 || zmq_msg_recv(reply, dealer, 0) < 0) {
        if (errno != EAGAIN && errno != EINTR) errx(2, "%s: %s", endpoint, zmq_strerror(errno));
        warnx("no reply from %s; sending again", endpoint);
        reconnect(endpoint);
    }
}

static void pack_text(msgpack_packer *packer, const char *text) {
    msgpack_pack_str_with_body(packer, text, strlen(text));
}

/* A word that is not a number goes as text, for the server to refuse. */
static void pack_values(msgpack_packer *packer, char *line) {
    size_t count = 0;
    for (char *at = line; *(at += strspn(at, SEPARATORS)); at += strcspn(at, SEPARATORS)) count++;
    msgpack_pack_array(packer, count);
    for (char *end, *word = strtok(line, SEPARATORS); word; word = strtok(NULL, SEPARATORS)) {
        double value = strtod(word, &end);
        if (*end) pack_text(packer, word);
        else msgpack_pack_double(packer, value);
    }
}

static void pack_sample(msgpack_sbuffer *message, char *line, const char *source, uint64_t run, uint64_t seq) {
    msgpack_packer packer;
    msgpack_packer_init(&packer, message, msgpack_sbuffer_write);
    msgpack_pack_map(&packer, 5);
    pack_text(&packer, "x"), pack_values(&packer, line);
    pack_text(&packer, "source"), pack_text(&packer, source);
    pack_text(&packer, "run"), msgpack_pack_uint64(&packer, run);
    pack_text(&packer, "seq"), msgpack_pack_uint64(&packer, seq);
    pack_text(&packer, "id"), msgpack_pack_uint64(&packer, seq);
}

/* The value under `key`, or NULL unless `map` is a map that has one of that type. */
static const msgpack_object *find(const msgpack_object *map, const char *key, msgpack_object_type type) {
    if (!map || map->type != MSGPACK_OBJECT_MAP) return NULL;
    msgpack_object name = {.type = MSGPACK_OBJECT_STR, .via.str = {strlen(key), key}};
    for (uint32_t i = 0; i < map->via.map.size; i++) {
        const msgpack_object_kv *entry = &map->via.map.ptr[i];
        if (msgpack_object_equal(entry->key, name) && entry->val.type == type) return &entry->val;
    }
    return NULL;
}

/* Returns false if the sample was refused. */
static bool print_reply(zmq_msg_t *frame, unsigned long line_number) {
    msgpack_unpacked reply;
    msgpack_unpacked_init(&reply);
    msgpack_unpack_next(&reply, zmq_msg_data(frame), zmq_msg_size(frame), NULL);
    const msgpack_object *error = find(&reply.data, "error", MSGPACK_OBJECT_MAP);
    const msgpack_object *reason = find(error, "message", MSGPACK_OBJECT_STR);
    const msgpack_object *scores = find(&reply.data, "score", MSGPACK_OBJECT_BIN);
    const msgpack_object *levels = find(&reply.data, "level", MSGPACK_OBJECT_BIN);
    double score;

    if (reason) {
        warnx("line %lu: %.*s", line_number, (int)reason->via.str.size, reason->via.str.ptr);
        puts("nan -1");
    } else if (scores && levels && scores->via.bin.size == sizeof score && levels->via.bin.size == 1) {
        memcpy(&score, scores->via.bin.ptr, sizeof score);
        printf("%.17g %d\n", score, (int8_t)levels->via.bin.ptr[0]);
    } else {
        errx(2, "line %lu: the reply is neither a decision nor an error", line_number);
    }
    msgpack_unpacked_destroy(&reply);
    return !reason;
}

int main(int argc, char **argv) {
    if (argc != 3) errx(2, "usage: sender ENDPOINT SOURCE < samples");
    const char *endpoint = argv[1], *source = argv[2];
    uint64_t run; /* Random, so that no message of this start can be taken for a repeat of an earlier one's. */
    if (getentropy(&run, sizeof run)) err(2, "getentropy");
    context = zmq_ctx_new();
    reconnect(endpoint);

    int status = 0;
    char *line = NULL;
    size_t capacity = 0;
    for (unsigned long seq = 1; getline(&line, &capacity, stdin) >= 0; seq++) {
        msgpack_sbuffer message;
        zmq_msg_t reply;
        msgpack_sbuffer_init(&message);
        zmq_msg_init(&reply);
        pack_sample(&message, line, source, run, seq);
        if (message.size > MAX_FRAME) {
            warnx("line %lu: too long to send; put one sample on each line", seq);
            puts("nan -1");
            status = 1;
        } else {
            exchange(endpoint, &message, &reply);
            if (!print_reply(&reply, seq)) status = 1;
        }
        if (fflush(stdout)) err(2, "standard output");
        zmq_msg_close(&reply);
        msgpack_sbuffer_destroy(&message);
    }
    if (ferror(stdin)) err(2, "standard input");
    free(line);
    zmq_close(dealer);
    zmq_ctx_term(context);
    return status;
}
