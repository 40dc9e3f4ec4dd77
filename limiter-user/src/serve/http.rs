//! Answers scrapes. Each client has a task of its own, so a slow one holds up nobody.

use std::{collections::VecDeque, convert::Infallible, time::Duration};

use anyhow::Result;
use hyper::{
    Method, Request, Response, StatusCode, body::Incoming, header::CONTENT_TYPE,
    server::conn::http1, service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, task::JoinHandle, time::timeout};

use super::{metrics, monitor::Board};

const PATIENCE: Duration = Duration::from_secs(30);

/// Past this many, the oldest connection is closed.
const MOST_CLIENTS: usize = 256;

pub async fn export(
    listener: std::net::TcpListener,
    board: Board,
    with_customers: bool,
) -> Result<()> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let mut clients = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, or the client has already gone.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        clients.retain(|client| !client.is_finished());
        if clients.len() == MOST_CLIENTS {
            clients.pop_front().inspect(JoinHandle::abort);
        }
        let board = board.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(&request, &board, with_customers)))
        });
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        clients.push_back(tokio::spawn(timeout(PATIENCE, connection)));
    }
}

fn answer(request: &Request<Incoming>, board: &Board, with_customers: bool) -> Response<String> {
    let (status, body) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => {
            match metrics::render(&board.borrow(), with_customers) {
                Ok(text) => (StatusCode::OK, text),
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")),
            }
        }
        (_, "/metrics") => (StatusCode::METHOD_NOT_ALLOWED, "The metrics are read-only.\n".into()),
        _ => (StatusCode::NOT_FOUND, "The metrics are at /metrics.\n".into()),
    };
    let response = Response::builder().status(status).header(CONTENT_TYPE, prometheus::TEXT_FORMAT);
    response.body(body).expect("the status and the header are valid")
}
