//! HTTP/2 with one stream at a time, polled by hand so that every frame keeps the time of its own read.
//!
//! With a connection for each request in flight, no request can queue behind a server's stream limit, and no
//! two streams share a timestamp.

use std::cell::RefCell;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes, BytesMut};
use h2::client::{self, ResponseFuture, SendRequest};
use record::{ErrorKind, Failure};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::http1::ReplyHandler;
use crate::upstream::{RequestIds, Upstream};

const WINDOW_BYTES: u32 = 8 << 20;

/// The bytes that h2 has yet to read, and those that it has written. The worker moves them to and from the socket.
#[derive(Clone, Default)]
struct Pipe(Rc<RefCell<(BytesMut, Vec<u8>)>>);

enum Stream {
    None,
    Waiting(ResponseFuture),
    Reading(h2::RecvStream),
}

/// Why a stream gave no whole reply.
pub(crate) enum StreamError {
    /// The server sent GOAWAY before it took the request.
    Unread,
    Failed(Failure),
}

pub(crate) struct Http2 {
    pipe: Pipe,
    connection: Option<client::Connection<Pipe>>,
    sender: SendRequest<Bytes>,
    stream: Stream,
    /// About how much of the request's body flow control still holds back.
    unwritten: usize,
}

impl Http2 {
    pub fn start() -> io::Result<Self> {
        let pipe = Pipe::default();
        let mut builder = client::Builder::new();
        builder
            .initial_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .enable_push(false);
        let Poll::Ready(started) = pin!(builder.handshake(pipe.clone())).poll(&mut context()) else {
            return Err(io::Error::other("the HTTP/2 preface could not be written"));
        };
        let (sender, connection) = started.map_err(io::Error::other)?;
        Ok(Self { pipe, connection: Some(connection), sender, stream: Stream::None, unwritten: 0 })
    }

    pub fn send(&mut self, upstream: &Upstream, ids: RequestIds<'_>, body: Vec<u8>) -> io::Result<()> {
        let request = http::Request::post(&upstream.uri).header("content-length", body.len());
        let request = upstream.id_headers(ids).fold(request, |request, (name, id)| request.header(name, id));
        let mut request = request.body(()).map_err(io::Error::other)?;
        request.headers_mut().extend(upstream.headers.clone());
        let (reply, mut stream) = self.sender.send_request(request, false).map_err(io::Error::other)?;
        self.unwritten = body.len();
        stream.send_data(body.into(), true).map_err(io::Error::other)?;
        self.stream = Stream::Waiting(reply);
        Ok(())
    }

    pub fn receive(&mut self, bytes: &[u8]) {
        self.pipe.0.borrow_mut().0.extend_from_slice(bytes);
        self.poll_connection();
    }

    /// Hands over what has come of the reply, and says whether it is whole.
    pub fn deliver(&mut self, to: &mut impl ReplyHandler) -> Result<bool, StreamError> {
        loop {
            match &mut self.stream {
                Stream::None => return Ok(false),
                Stream::Waiting(reply) => {
                    let Poll::Ready(reply) = Pin::new(reply).poll(&mut context()) else { return Ok(false) };
                    let is_go_away = |error: &h2::Error| {
                        error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR)
                    };
                    let (head, body) = reply
                        .map_err(|e| if is_go_away(&e) { StreamError::Unread } else { stream_error(e) })?
                        .into_parts();
                    let mut headers =
                        head.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
                    to.head(head.status.as_u16(), &mut headers);
                    self.stream = Stream::Reading(body);
                }
                Stream::Reading(body) => match body.poll_data(&mut context()) {
                    Poll::Pending => return Ok(false),
                    Poll::Ready(None) => {
                        self.stream = Stream::None;
                        return Ok(true);
                    }
                    Poll::Ready(Some(data)) => {
                        let data = data.map_err(stream_error)?;
                        body.flow_control().release_capacity(data.len()).map_err(stream_error)?;
                        to.body(&data).map_err(StreamError::Failed)?;
                    }
                },
            }
        }
    }

    /// The frames that are ready to be written.
    pub fn take_output(&mut self) -> Vec<u8> {
        self.poll_connection();
        let output = std::mem::take(&mut self.pipe.0.borrow_mut().1);
        self.unwritten = self.unwritten.saturating_sub(output.len());
        output
    }

    pub fn has_unwritten(&self) -> bool {
        self.unwritten > 0
    }

    pub fn is_closed(&self) -> bool {
        self.connection.is_none()
    }

    /// An error of the connection reaches the stream too, and is reported from there.
    fn poll_connection(&mut self) {
        self.connection.take_if(|connection| Pin::new(connection).poll(&mut context()).is_ready());
    }
}

fn stream_error(error: h2::Error) -> StreamError {
    let kind = if error.is_library() { ErrorKind::Malformed } else { ErrorKind::Incomplete };
    StreamError::Failed(Failure::new(kind, format!("HTTP/2: {error}")))
}

fn context() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

impl AsyncRead for Pipe {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let inbound = &mut self.0.borrow_mut().0;
        if inbound.is_empty() {
            return Poll::Pending;
        }
        let len = inbound.len().min(buffer.remaining());
        buffer.put_slice(&inbound[..len]);
        inbound.advance(len);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.borrow_mut().1.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
