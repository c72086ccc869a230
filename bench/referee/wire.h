/* What the paced server needs of a connection, whichever protocol it speaks. */
#pragma once
#define _GNU_SOURCE
#include <stddef.h>
#include <stdint.h>

#define MAX_FDS 65536

/* One request and its reply. `connection` tells a reused descriptor from the one that the request came on. */
typedef struct {
    int fd, http_version;
    int32_t stream;
    int64_t connection;
} Exchange;

int64_t now(void);

/* server.c: a whole request has come. `request` is its first line, as in "GET /health ", and later its body. */
void on_request(Exchange exchange, const char *request, int64_t arrival);

/* wire.c. Without a certificate, connections are plain. `alpn` is "http/1.1" or "h2". */
void wire_use_tls(const char *certificate, const char *key, const char *alpn);
void wire_open(int fd);
void wire_read(int fd);
void wire_reply(Exchange exchange, int status, const char *json);
void wire_start_stream(Exchange exchange);
/* Returns the time just before the write, or 0 if the client has gone. */
int64_t wire_stream(Exchange exchange, const char *events, size_t length, int is_last);

/* http2.c: frames in and out, with no I/O. */
typedef struct Http2 Http2;
Http2 *http2_open(Exchange connection);
void http2_close(Http2 *http2);
int http2_receive(Http2 *http2, const char *bytes, size_t length, int64_t arrival);
void http2_respond(Http2 *http2, int32_t stream, int status, const char *content_type);
void http2_body(Http2 *http2, int32_t stream, const char *bytes, size_t length, int is_last);
/* Gives the next bytes to write, and returns their length. */
size_t http2_output(Http2 *http2, const void **bytes);
