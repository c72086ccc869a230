/* The server's side of HTTP/2, on nghttp2. */
#include "wire.h"
#include <nghttp2/nghttp2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_STREAMS 100
#define WINDOW_BYTES (16 << 20)

struct Http2 {
    nghttp2_session *session;
    Exchange connection;
    int64_t arrival;
};

typedef struct {
    char *bytes;
    size_t length;
} Buffer;

typedef struct {
    char method[8], path[64];
    Buffer request, unsent;
    int is_finished;
} Stream;

static void append(Buffer *buffer, const void *bytes, size_t length) {
    buffer->bytes = realloc(buffer->bytes, buffer->length + length + 1);
    memcpy(buffer->bytes + buffer->length, bytes, length);
    buffer->bytes[buffer->length += length] = 0;
}

static int on_begin(nghttp2_session *session, const nghttp2_frame *frame, void *) {
    return nghttp2_session_set_stream_user_data(session, frame->hd.stream_id, calloc(1, sizeof(Stream)));
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name, size_t,
                     const uint8_t *value, size_t, uint8_t, void *) {
    Stream *stream = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (!strcmp((const char *)name, ":method")) snprintf(stream->method, sizeof stream->method, "%s", value);
    if (!strcmp((const char *)name, ":path")) snprintf(stream->path, sizeof stream->path, "%s", value);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t, int32_t id, const uint8_t *bytes, size_t length, void *) {
    append(&((Stream *)nghttp2_session_get_stream_user_data(session, id))->request, bytes, length);
    return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context) {
    Http2 *http2 = context;
    Stream *stream = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    int is_request = frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
    if (!stream || !is_request || !(frame->hd.flags & NGHTTP2_FLAG_END_STREAM)) return 0;
    char line[80];
    int length = sprintf(line, "%s %s ", stream->method, stream->path);
    Buffer request = {0};
    append(&request, line, length);
    if (stream->request.bytes) append(&request, stream->request.bytes, stream->request.length);
    Exchange exchange = http2->connection;
    exchange.stream = frame->hd.stream_id;
    on_request(exchange, request.bytes, http2->arrival);
    free(request.bytes);
    return 0;
}

static int on_close(nghttp2_session *session, int32_t id, uint32_t, void *) {
    Stream *stream = nghttp2_session_get_stream_user_data(session, id);
    if (stream) free(stream->request.bytes), free(stream->unsent.bytes), free(stream);
    return 0;
}

static ssize_t read_body(nghttp2_session *session, int32_t id, uint8_t *out, size_t room, uint32_t *flags,
                         nghttp2_data_source *, void *) {
    Stream *stream = nghttp2_session_get_stream_user_data(session, id);
    Buffer *unsent = &stream->unsent;
    size_t length = unsent->length < room ? unsent->length : room;
    if (!length) return NGHTTP2_ERR_DEFERRED;
    memcpy(out, unsent->bytes, length);
    memmove(unsent->bytes, unsent->bytes + length, unsent->length -= length);
    if (stream->is_finished && !unsent->length) *flags |= NGHTTP2_DATA_FLAG_EOF;
    return length;
}

Http2 *http2_open(Exchange connection) {
    Http2 *http2 = calloc(1, sizeof *http2);
    http2->connection = connection;
    nghttp2_session_callbacks *callbacks;
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    nghttp2_session_server_new(&http2->session, callbacks, http2);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_settings_entry settings[] = {{NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MAX_STREAMS},
                                         {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW_BYTES}};
    nghttp2_submit_settings(http2->session, NGHTTP2_FLAG_NONE, settings, 2);
    nghttp2_session_set_local_window_size(http2->session, NGHTTP2_FLAG_NONE, 0, WINDOW_BYTES);
    return http2;
}

void http2_close(Http2 *http2) {
    if (http2) nghttp2_session_del(http2->session), free(http2);
}

int http2_receive(Http2 *http2, const char *bytes, size_t length, int64_t arrival) {
    http2->arrival = arrival;
    return nghttp2_session_mem_recv(http2->session, (const uint8_t *)bytes, length) >= 0;
}

static nghttp2_nv header(const char *name, const char *value) {
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), NGHTTP2_NV_FLAG_NONE};
}

void http2_respond(Http2 *http2, int32_t stream, int status, const char *content_type) {
    char code[12];
    sprintf(code, "%d", status);
    nghttp2_nv headers[] = {header(":status", code), header("content-type", content_type)};
    nghttp2_submit_response(http2->session, stream, headers, 2, &(nghttp2_data_provider){{0}, read_body});
}

void http2_body(Http2 *http2, int32_t id, const char *bytes, size_t length, int is_last) {
    Stream *stream = nghttp2_session_get_stream_user_data(http2->session, id);
    if (!stream) return;
    append(&stream->unsent, bytes, length);
    stream->is_finished = is_last;
    nghttp2_session_resume_data(http2->session, id);
}

size_t http2_output(Http2 *http2, const void **bytes) {
    ssize_t length = nghttp2_session_mem_send(http2->session, (const uint8_t **)bytes);
    return length > 0 ? length : 0;
}
