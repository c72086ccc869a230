//! Parses HTTP/1.1 requests from the bytes of a connection.

use httparse::Status;

use crate::api::ApiError;

const MAX_HEAD_BYTES: usize = 64 << 10;
pub const MAX_BODY_BYTES: usize = 64 << 20;
const MAX_HEADERS: usize = 128;

/// An HTTP request, with only the headers that the simulator uses.
#[derive(Debug, Default)]
pub struct Request {
    pub method: String,
    /// Without the query. Azure's form of a route is given as OpenAI's.
    pub path: String,
    /// The model that the path names, in Azure's form.
    pub deployment: Option<String>,
    pub content_type: String,
    /// From `x-request-id`.
    pub id: Option<String>,
    /// From `x-session-id`.
    pub session_id: Option<String>,
    /// A bearer token, or the value of `x-api-key` or `api-key`.
    pub key: Option<String>,
    /// The client wants the connection closed after the reply.
    pub close: bool,
    pub body: Vec<u8>,
}

/// How far the next request has arrived.
#[derive(Debug)]
pub enum Progress {
    NeedMore,
    /// The client waits for a `100 Continue` before it sends its body.
    ExpectsContinue,
    Complete(Request),
}

/// Buffers a connection's bytes, and yields its requests one at a time.
#[derive(Default)]
pub struct Reader {
    bytes: Vec<u8>,
    /// A request whose body is still coming, with its length unless it is chunked.
    pending: Option<(Request, Option<usize>)>,
}

impl Reader {
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Whether more bytes are buffered than any one request may have.
    pub fn is_over_limit(&self) -> bool {
        self.bytes.len() > MAX_BODY_BYTES + 2 * MAX_HEAD_BYTES
    }

    /// Parses as much of the next request as has arrived.
    pub fn parse_next(&mut self) -> Result<Progress, ApiError> {
        let expects_continue = self.pending.is_none() && self.read_head()?;
        let is_complete = match &mut self.pending {
            Some((request, Some(length))) if self.bytes.len() >= *length => {
                let rest = self.bytes.split_off(*length);
                request.body = std::mem::replace(&mut self.bytes, rest);
                true
            }
            Some((request, None)) => read_chunks(&mut self.bytes, &mut request.body)?,
            _ => false,
        };
        Ok(match self.pending.take_if(|_| is_complete) {
            Some((request, _)) => Progress::Complete(request),
            None if expects_continue => Progress::ExpectsContinue,
            None => Progress::NeedMore,
        })
    }

    /// Starts a request if its head is there, and says whether it expects a `100 Continue`.
    fn read_head(&mut self) -> Result<bool, ApiError> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let size = match head.parse(&self.bytes).map_err(|error| malformed(&error.to_string()))? {
            Status::Complete(size) => size,
            Status::Partial if self.bytes.len() <= MAX_HEAD_BYTES => return Ok(false),
            Status::Partial => return Err(ApiError::new(431, "the request's head is above 64 KiB")),
        };
        let header = |name: &str| {
            let found = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
            found.map(|header| String::from_utf8_lossy(header.value).into_owned())
        };
        let header_is = |name, word| header(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
        let length = header("content-length").map_or(Ok(0), |length| length.parse());
        let length = within_limit(length.map_err(|_| malformed("content-length is not a number"))?)?;
        let bearer =
            header("authorization").and_then(|value| Some(value.strip_prefix("Bearer ")?.to_owned()));
        let (path, deployment) = openai_path(head.path.unwrap_or_default());
        let request = Request {
            method: head.method.unwrap_or_default().to_owned(),
            path,
            deployment,
            content_type: header("content-type").unwrap_or_default(),
            id: header("x-request-id"),
            session_id: header("x-session-id"),
            key: bearer.or_else(|| header("x-api-key")).or_else(|| header("api-key")),
            close: header_is("connection", "close") || head.version == Some(0),
            body: Vec::new(),
        };
        let expects_continue = header_is("expect", "100-continue");
        self.pending = Some((request, (!header_is("transfer-encoding", "chunked")).then_some(length)));
        self.bytes.drain(..size);
        Ok(expects_continue)
    }
}

/// The path of `target` as OpenAI has it, and any Azure deployment that it names. As on Azure, a deployment has no
/// routes without an `api-version`.
fn openai_path(target: &str) -> (String, Option<String>) {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let deployment = path.strip_prefix("/openai/deployments/").filter(|_| query.contains("api-version="));
    match deployment.and_then(|rest| rest.split_once('/')) {
        Some((name, route)) => (format!("/v1/{route}"), Some(name.to_owned())),
        None if path.starts_with("/openai/v1/") => (path["/openai".len()..].to_owned(), None),
        None => (path.to_owned(), None),
    }
}

/// Moves whole chunks from `bytes` to `body`, and says whether the last one was among them.
fn read_chunks(bytes: &mut Vec<u8>, body: &mut Vec<u8>) -> Result<bool, ApiError> {
    let (mut used, mut ended) = (0, false);
    while !ended
        && let Status::Complete((start, size)) =
            httparse::parse_chunk_size(&bytes[used..]).map_err(|_| malformed("bad chunk size"))?
    {
        let size = within_limit(size.saturating_add(body.len() as u64))? - body.len();
        let Some(chunk) = bytes[used + start..].get(..size + 2) else { break };
        body.extend_from_slice(chunk.strip_suffix(b"\r\n").ok_or_else(|| malformed("bad chunk ending"))?);
        (used, ended) = (used + start + chunk.len(), size == 0);
    }
    bytes.drain(..used);
    Ok(ended)
}

fn within_limit(length: u64) -> Result<usize, ApiError> {
    let length = usize::try_from(length).ok().filter(|&length| length <= MAX_BODY_BYTES);
    length.ok_or_else(|| ApiError::new(413, "the request's body is above 64 MiB"))
}

fn malformed(reason: &str) -> ApiError {
    ApiError::new(400, format!("not an HTTP/1.1 request: {reason}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_cut_at_any_byte_read_the_same() {
        let bytes = b"POST /a?b=c HTTP/1.1\r\nX-Request-Id: 7\r\nContent-Length: 5\r\n\r\nhello\
            POST /d HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nwo\r\n3\r\nrld\r\n0\r\n\r\n";
        for cut in 0..bytes.len() {
            let (mut reader, mut seen) = (Reader::default(), Vec::new());
            for part in [&bytes[..cut], &bytes[cut..]] {
                reader.push(part);
                while let Progress::Complete(request) = reader.parse_next().unwrap() {
                    seen.push(format!("{} {:?} {}", request.path, request.id, request.body.escape_ascii()));
                }
            }
            assert_eq!(seen, [r#"/a Some("7") hello"#, "/d None world"]);
        }
    }

    #[test]
    fn an_absurd_length_is_refused_before_its_body_comes() {
        for rest in
            ["Content-Length: 99999999999\r\n\r\n", "Transfer-Encoding: chunked\r\n\r\nffffffffffffffff\r\n"]
        {
            let mut reader = Reader::default();
            reader.push(format!("POST / HTTP/1.1\r\n{rest}").as_bytes());
            assert_eq!(reader.parse_next().unwrap_err().status, 413);
        }
    }
}
