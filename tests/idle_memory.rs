//! An idle WebSocket keeps nothing of the large messages that went through it, at either end.
#![cfg(feature = "websocket")]
#![allow(clippy::unwrap_used, missing_docs, unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rejoin::access::{AccessRequest, Actor, Grant, Policy, Scope};
use rejoin::client::{Client, ClientEvent, Endpoint};
use rejoin::{BoxError, Host, Server, WebSocketOptions, agents::Counter};

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call is passed on to the system's allocator as it came. Growing and shrinking go
// through `alloc` and `dealloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the pointer came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Anyone;

impl Policy for Anyone {
    fn authorize(&self, request: &AccessRequest) -> Result<Grant, BoxError> {
        let actor = Actor::new("anyone");
        Ok(Grant::new(request.session(), actor, Scope::Control, "test"))
    }
}

#[test]
fn six_idle_websockets_give_back_what_large_messages_took() {
    let dir = tempfile::tempdir().unwrap();
    let host = Host::builder().agent("counter", Counter::start);
    let server = Server::new(host.open(dir.path()).unwrap());
    let options = WebSocketOptions::new(Anyone);
    let listener = server.listen_websocket("127.0.0.1:0", options).unwrap();
    let endpoint = Endpoint::websocket(&format!("ws://{}", listener.local_addr().unwrap()));
    let clients = [(); 6].map(|()| Client::create(endpoint.clone().unwrap(), "/").unwrap());

    let before = LIVE_BYTES.load(Relaxed);
    for client in &clients {
        // It comes back as a record.
        client.prompt("x".repeat(4 << 20)).unwrap();
        let mut events = client.events().iter();
        assert!(events.any(|event| matches!(event, ClientEvent::Answer { .. })));
    }
    // Nothing announces that the threads have gone back to waiting.
    let deadline = Instant::now() + Duration::from_secs(10);
    loop {
        let kept = LIVE_BYTES.load(Relaxed).saturating_sub(before);
        if kept < 3 << 20 {
            break println!("{} KiB kept", kept >> 10);
        }
        assert!(Instant::now() < deadline, "{} KiB kept", kept >> 10);
        std::thread::sleep(Duration::from_millis(1));
    }
}
