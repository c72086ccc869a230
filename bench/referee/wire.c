/* The server's connections: timestamped reads, TLS and HTTP/1.1.
 *
 * TLS works on buffers and not on the socket, so that a write's time is taken after its encryption. */
#include "wire.h"
#include <errno.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define READ_BYTES (256 << 10)

typedef struct {
    int64_t id;
    char *request;
    size_t length, capacity;
    SSL *tls;
    Http2 *http2;
    /* nghttp2 may not be asked for output from within its own callbacks. */
    int is_receiving;
} Connection;

static Connection connections[MAX_FDS];
static int64_t last_id;
static SSL_CTX *tls_context;
static int offers_http2;

static int choose_protocol(SSL *, const unsigned char **chosen, unsigned char *length, const unsigned char *offered,
                           unsigned offered_length, void *) {
    const char *ours = offers_http2 ? "\x02h2\x08http/1.1" : "\x08http/1.1";
    int found = SSL_select_next_proto((unsigned char **)chosen, length, (const unsigned char *)ours, strlen(ours),
                                      offered, offered_length);
    return found == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

void wire_use_tls(const char *certificate, const char *key, const char *alpn) {
    tls_context = SSL_CTX_new(TLS_server_method());
    offers_http2 = !strcmp(alpn, "h2");
    SSL_CTX_set_alpn_select_cb(tls_context, choose_protocol, NULL);
    if (SSL_CTX_use_certificate_file(tls_context, certificate, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_use_PrivateKey_file(tls_context, key, SSL_FILETYPE_PEM) != 1)
        fputs("cannot read the certificate or its key\n", stderr), exit(1);
}

void wire_open(int fd) {
    Connection *c = &connections[fd];
    *c = (Connection){.id = ++last_id};
    if (!tls_context) return;
    c->tls = SSL_new(tls_context);
    SSL_set_bio(c->tls, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_accept_state(c->tls);
}

static void hang_up(int fd) {
    Connection *c = &connections[fd];
    free(c->request), SSL_free(c->tls), http2_close(c->http2);
    *c = (Connection){0};
    close(fd);
}

/* Writes `bytes` after all that HTTP/2 and TLS hold. Returns the time just before the write, or 0 if it failed. */
static int64_t transmit(int fd, const void *bytes, size_t length) {
    Connection *c = &connections[fd];
    if (c->is_receiving) return now();
    if (c->tls) {
        if (length) SSL_write(c->tls, bytes, length);
        while (c->http2 && (length = http2_output(c->http2, &bytes))) SSL_write(c->tls, bytes, length);
        length = BIO_get_mem_data(SSL_get_wbio(c->tls), &bytes);
    }
    int64_t at = now();
    int is_sent = !length || send(fd, bytes, length, MSG_NOSIGNAL) == (ssize_t)length;
    if (c->tls) (void)BIO_reset(SSL_get_wbio(c->tls));
    return is_sent ? at : 0;
}

void wire_reply(Exchange exchange, int status, const char *json) {
    Http2 *http2 = connections[exchange.fd].http2;
    if (http2) {
        http2_respond(http2, exchange.stream, status, "application/json");
        return http2_body(http2, exchange.stream, json, strlen(json), 1);
    }
    char *reply;
    int length = asprintf(&reply, "HTTP/1.1 %d %s\r\ncontent-type: application/json\r\ncontent-length: %zu\r\n\r\n%s",
                          status, status == 200 ? "OK" : "Not Found", strlen(json), json);
    transmit(exchange.fd, reply, length);
    free(reply);
}

void wire_start_stream(Exchange exchange) {
    static const char head[] = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
    Http2 *http2 = connections[exchange.fd].http2;
    if (http2) http2_respond(http2, exchange.stream, 200, "text/event-stream");
    else transmit(exchange.fd, head, sizeof head - 1);
}

int64_t wire_stream(Exchange exchange, const char *events, size_t length, int is_last) {
    Connection *c = &connections[exchange.fd];
    if (c->id != exchange.connection) return 0;
    if (c->http2) return http2_body(c->http2, exchange.stream, events, length, is_last), transmit(exchange.fd, NULL, 0);
    char chunk[length + 32];
    return transmit(exchange.fd, chunk, sprintf(chunk, "%zx\r\n%s\r\n%s", length, events, is_last ? "0\r\n\r\n" : ""));
}

static void receive_http1(int fd, const char *bytes, size_t length, int64_t arrival) {
    Connection *c = &connections[fd];
    if (c->length + length >= c->capacity) c->request = realloc(c->request, c->capacity = 2 * (c->length + length));
    memcpy(c->request + c->length, bytes, length);
    c->request[c->length += length] = 0;
    char *body = strstr(c->request, "\r\n\r\n");
    if (!body) return;
    *body = 0;
    char *stated = strcasestr(c->request, "\r\ncontent-length:");
    *body = '\r';
    if (c->length < (size_t)(body + 4 - c->request) + (stated ? atol(stated + 17) : 0)) return;
    c->length = 0;
    on_request((Exchange){fd, 1, 0, c->id}, c->request, arrival);
}

/* Says whether the connection can go on. */
static int receive_tls(int fd, char *buffer, size_t length, int64_t arrival) {
    Connection *c = &connections[fd];
    BIO_write(SSL_get_rbio(c->tls), buffer, length);
    int plain;
    while ((plain = SSL_read(c->tls, buffer, READ_BYTES)) > 0) {
        const unsigned char *protocol;
        unsigned protocol_length;
        SSL_get0_alpn_selected(c->tls, &protocol, &protocol_length);
        if (protocol_length != strlen("h2")) {
            receive_http1(fd, buffer, plain, arrival);
            continue;
        }
        if (!c->http2) c->http2 = http2_open((Exchange){fd, 2, 0, c->id});
        c->is_receiving = 1;
        int is_valid = http2_receive(c->http2, buffer, plain, arrival);
        c->is_receiving = 0;
        if (!is_valid) return 0;
    }
    return SSL_get_error(c->tls, plain) == SSL_ERROR_WANT_READ && transmit(fd, NULL, 0);
}

void wire_read(int fd) {
    static char buffer[READ_BYTES];
    char control[CMSG_SPACE(sizeof(struct timespec))];
    struct iovec io = {buffer, sizeof buffer};
    struct msghdr message = {.msg_iov = &io, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    ssize_t length = recvmsg(fd, &message, MSG_DONTWAIT);
    if (length < 0 && errno == EAGAIN) return;
    if (length <= 0) return hang_up(fd);
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    struct timespec *stamp = header ? (struct timespec *)CMSG_DATA(header) : NULL;
    int64_t arrival = stamp ? stamp->tv_sec * 1000000000LL + stamp->tv_nsec : now();
    if (!connections[fd].tls) receive_http1(fd, buffer, length, arrival);
    else if (!receive_tls(fd, buffer, length, arrival)) hang_up(fd);
}
