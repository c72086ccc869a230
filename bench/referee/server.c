/* A paced OpenAI-style server that records what it really did, so that a client's figures can be
 * held against the truth. Linux only; listens on 127.0.0.1; ends by itself after ten minutes.
 *
 *   server TTFT_MS ITL_MS [CERTIFICATE KEY http/1.1|h2]    prints its port, then serves
 *   GET /truth    one row per finished request since the last call:
 *                 [arrival_ns, first_token_ns, last_token_ns, tokens, http_version]
 *
 * Arrival is the kernel's receive time of the request's last byte. Token times are taken just
 * before each write. A busy server is therefore late, but never wrong about being late. */
#include "wire.h"
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#define LIFETIME_S 600

typedef struct {
    Exchange exchange;
    int chat, wanted, sent;
    int64_t id, arrival, first;
} Reply;
typedef struct { int64_t due; Reply *reply; } Timer;

static Timer heap[4 * MAX_FDS];
static int heap_len;
static int64_t ttft_ns, itl_ns, last_id;
static char *truth;
static size_t truth_len;
static FILE *truth_log;
static const char *WORDS[] = {" the", " river", " of", " light", " and", " stone", " is", " moving",
                              " under", " a", " quiet", " city", " when", " people", " sleep", "."};

int64_t now(void) {
    struct timespec t;
    clock_gettime(CLOCK_REALTIME, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static void push(Timer t) {
    if (heap_len == 4 * MAX_FDS) abort();
    int i = heap_len++;
    for (; i && heap[(i - 1) / 2].due > t.due; i = (i - 1) / 2) heap[i] = heap[(i - 1) / 2];
    heap[i] = t;
}

static Timer pop(void) {
    Timer top = heap[0], t = heap[--heap_len];
    int i = 0;
    for (int c; (c = 2 * i + 1) < heap_len; i = c) {
        if (c + 1 < heap_len && heap[c + 1].due < heap[c].due) c++;
        if (heap[c].due >= t.due) break;
        heap[i] = heap[c];
    }
    heap[i] = t;
    return top;
}

static int event(char *out, const Reply *r, const char *rest) {
    return sprintf(out, "data: {\"id\":\"chatcmpl-%032lx\",\"object\":\"%s\",\"created\":%ld,\"model\":\"referee\",%s}\n\n",
                   r->id, r->chat ? "chat.completion.chunk" : "text_completion", r->arrival / 1000000000, rest);
}

static void emit(Timer t) {
    Reply *r = t.reply;
    char out[2048], rest[256];
    int last = ++r->sent == r->wanted;
    snprintf(rest, sizeof rest,
             r->chat ? "\"choices\":[{\"index\":0,\"delta\":{\"content\":\"%s\"},\"logprobs\":null,\"finish_reason\":%s}]"
                     : "\"choices\":[{\"index\":0,\"text\":\"%s\",\"logprobs\":null,\"finish_reason\":%s}]",
             WORDS[random() % 16], last ? "\"length\"" : "null");
    int n = event(out, r, rest);
    if (last) {
        snprintf(rest, sizeof rest,
                 "\"choices\":[],\"usage\":{\"prompt_tokens\":128,\"completion_tokens\":%d,\"total_tokens\":%d}",
                 r->sent, 128 + r->sent);
        n += event(out + n, r, rest);
        n += sprintf(out + n, "data: [DONE]\n\n");
    }
    int64_t at = wire_stream(r->exchange, out, n, last);
    if (!at) return free(r);
    if (r->sent == 1) r->first = at;
    if (!last) return push((Timer){(at - t.due > itl_ns / 2 ? at : t.due) + itl_ns, r});
    fprintf(truth_log, "%s[%ld,%ld,%ld,%d,%d]", ftell(truth_log) > 1 ? "," : "", r->arrival, r->first, at, r->sent,
            r->exchange.http_version);
    free(r);
}

static void start_log(void) {
    truth_log = open_memstream(&truth, &truth_len);
    fputc('[', truth_log);
}

void on_request(Exchange exchange, const char *request, int64_t arrival) {
    int chat = !strncmp(request, "POST /v1/chat/completions ", 26);
    if (chat || !strncmp(request, "POST /v1/completions ", 21)) {
        const char *limit = strstr(request, "\"max_completion_tokens\"");
        if (!limit) limit = strstr(request, "\"max_tokens\"");
        int wanted = limit ? atoi(strchr(limit, ':') + 1) : 0;
        Reply *r = malloc(sizeof *r);
        *r = (Reply){exchange, chat, wanted > 0 ? wanted : 16, 0, ++last_id, arrival, 0};
        wire_start_stream(exchange);
        push((Timer){arrival + (int64_t)(ttft_ns * (0.8 + 0.4 * drand48())), r});
    } else if (!strncmp(request, "GET /v1/models ", 15)) {
        wire_reply(exchange, 200, "{\"object\":\"list\",\"data\":[{\"id\":\"referee\",\"object\":\"model\",\"max_model_len\":131072}]}");
    } else if (!strncmp(request, "GET /health ", 12)) {
        wire_reply(exchange, 200, "{}");
    } else if (!strncmp(request, "GET /truth ", 11)) {
        fputc(']', truth_log);
        fclose(truth_log);
        wire_reply(exchange, 200, truth);
        free(truth);
        start_log();
    } else {
        wire_reply(exchange, 404, "{\"detail\":\"Not Found\"}");
    }
}

static void watch(int poller, int fd) {
    epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}});
}

int main(int argc, char **argv) {
    if (argc != 3 && argc != 6) return fputs("usage: server TTFT_MS ITL_MS [CERTIFICATE KEY http/1.1|h2]\n", stderr), 2;
    if (argc == 6) wire_use_tls(argv[3], argv[4], argv[5]);
    ttft_ns = atof(argv[1]) * 1e6, itl_ns = atof(argv[2]) * 1e6;
    alarm(LIFETIME_S);
    prctl(PR_SET_TIMERSLACK, 1);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max < MAX_FDS ? files.rlim_max : MAX_FDS;
    setrlimit(RLIMIT_NOFILE, &files);

    int on = 1, listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(listener, SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof on);
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    socklen_t size = sizeof address;
    if (bind(listener, (void *)&address, size) || listen(listener, MAX_FDS)) return perror("listen"), 1;
    getsockname(listener, (void *)&address, &size);
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);

    int poller = epoll_create1(0), timer = timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK);
    watch(poller, listener);
    watch(poller, timer);
    start_log();
    for (struct epoll_event ready[256];;) {
        for (int i = 0; i < 256 && heap_len && heap[0].due <= now(); i++) emit(pop());
        int64_t due = heap_len ? heap[0].due : 0;
        int soon = heap_len && due - now() < 200000; /* spin: sleeping would overshoot */
        if (!soon)
            timerfd_settime(timer, TFD_TIMER_ABSTIME, &(struct itimerspec){{0, 0}, {due / 1000000000, due % 1000000000}}, NULL);
        for (int i = 0, n = epoll_wait(poller, ready, 256, soon ? 0 : -1); i < n; i++) {
            int fd = ready[i].data.fd;
            if (fd == listener) while ((fd = accept(listener, NULL, NULL)) >= 0) wire_open(fd), watch(poller, fd);
            else if (fd != timer) wire_read(fd);
        }
    }
}
