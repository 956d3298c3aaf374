//! A help desk that runs one agent for many customers, behind a policy of its own.
//!
//! Each customer's people connect with an API key. Viewers read, members also prompt, and only
//! admins delete. The desk's own support staff may read the sessions of customers who allow it.
//!
//! ```sh
//! cargo run --example tenants
//! ```

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use rejoin::access::{AccessRequest, Actor, Grant, Operation, Policy, Scope};
use rejoin::client::{Client, ClientEvent, Endpoint};
use rejoin::serde_json::json;
use rejoin::{
    Agent, BoxError, ChangeKind, Context, Error, FeedEvent, Host, Limits, Owner, Prompt, Server,
    Turn, WebSocketOptions,
};
use sha2::{Digest, Sha256};

enum Role {
    Viewer(Owner),
    Member(Owner),
    Admin(Owner),
    Support,
}

/// A real one would ask a database. The policy has a thread and five seconds for that.
struct Accounts {
    /// Each user's name and role, by the hash of their key.
    users: HashMap<[u8; 32], (&'static str, Role)>,
    allow_support: HashSet<Owner>,
    /// Each customer has a folder in it.
    workspaces: PathBuf,
}

impl Policy for Accounts {
    fn authorize(&self, request: &AccessRequest) -> Result<Grant, BoxError> {
        let key = request.capability().ok_or("there is no API key")?;
        let (name, role) = self.users.get(&hash(key)).ok_or("the API key is unknown")?;
        let grant = |scope| Grant::new(request.session(), Actor::new(*name), scope, "api key");
        // The library then denies every session that is not this customer's.
        let customers = |scope, customer: &Owner| {
            grant(scope)
                .for_tenant(customer.clone())
                .in_folder(self.workspaces.join(customer.as_str()))
        };
        match role {
            Role::Viewer(customer) => Ok(customers(Scope::Attach, customer)),
            Role::Member(customer) => {
                Ok(customers(Scope::Control, customer).except(Operation::Delete))
            }
            Role::Admin(customer) => Ok(customers(Scope::Control, customer)),
            Role::Support => match (request.operation(), request.owner()) {
                (Operation::Attach, Some(customer)) if self.allow_support.contains(customer) => {
                    Ok(grant(Scope::Attach).for_guest())
                }
                _ => Err("support may only read, and only where the customer allows it".into()),
            },
        }
    }
}

fn hash(key: &str) -> [u8; 32] {
    Sha256::digest(key).into()
}

/// It serves every customer with the same powers, so it must keep to the session's owner itself.
struct Helpdesk {
    customer: String,
}

impl Helpdesk {
    fn start(context: Context) -> Result<Self, BoxError> {
        let customer = context.owner().ok_or("the session has no customer")?;
        Ok(Self {
            customer: customer.to_string(),
        })
    }
}

impl Agent for Helpdesk {
    fn prompt(&mut self, prompt: Prompt, turn: Turn) {
        let reply = format!("filed for {}: {}", self.customer, prompt.text());
        turn.start(move |_| Ok(reply.into()));
    }
}

fn main() -> Result<(), BoxError> {
    let dir = tempfile::tempdir()?;
    let (acme, globex): (Owner, Owner) = ("acme".parse()?, "globex".parse()?);
    let users = [
        ("key-ann", "ann", Role::Admin(acme.clone())),
        ("key-max", "max", Role::Member(acme.clone())),
        ("key-val", "val", Role::Viewer(acme.clone())),
        ("key-gus", "gus", Role::Admin(globex.clone())),
        ("key-sue", "sue", Role::Support),
    ];
    let accounts = Accounts {
        users: (users.into_iter())
            .map(|(key, name, role)| (hash(key), (name, role)))
            .collect(),
        allow_support: HashSet::from([acme.clone()]),
        workspaces: dir.path().join("workspaces"),
    };
    for customer in [&acme, &globex] {
        std::fs::create_dir_all(accounts.workspaces.join(customer.as_str()))?;
    }

    let mut limits = Limits::default();
    (limits.sessions_per_owner, limits.turns_per_owner) = (2, 8);
    limits.bytes_per_owner = 100 << 20;
    let host = Host::builder()
        .agent("helpdesk", Helpdesk::start)
        .limits(limits)
        .open(dir.path().join("sessions"))?;
    let listener = Server::new(host.clone())
        .listen_websocket("127.0.0.1:0", WebSocketOptions::new(accounts))?;
    let address = listener.local_addr().ok_or("there is no address")?;
    let server = Endpoint::websocket(&format!("ws://{address}/acp"))?;
    let user = |name: &str| server.clone().with_token(format!("key-{name}"));
    let mut acmes_webhook = host.tenant(acme.clone()).feed();

    // The folder that a customer names is ignored.
    let max = Client::create(user("max"), "/etc")?;
    let gus = Client::create(user("gus"), "/etc")?;
    finish(&max, max.prompt("the printer is on fire")?)?;
    finish(&gus, gus.prompt("reset my password")?)?;
    let ticket = host.tenant(acme.clone()).info(max.session())?;
    println!("acme's ticket: {:?} in {:?}", ticket.title, ticket.cwd);
    assert!(ticket.is_in_folder(dir.path().join("workspaces/acme")));

    assert_eq!(Client::list(&user("val"))?, [max.session().clone()]);
    assert_eq!(Client::list(&user("gus"))?, [gus.session().clone()]);
    refused(
        "gus reads acme's ticket",
        Client::attach(user("gus"), max.session()),
    );
    refused("val opens a ticket", Client::create(user("val"), "/"));

    Client::attach(user("sue"), max.session())?;
    refused(
        "support reads globex's ticket",
        Client::attach(user("sue"), gus.session()),
    );
    refused("support lists every ticket", Client::list(&user("sue")));

    let ann = Client::create(user("ann"), "/")?;
    refused(
        "acme opens a third ticket",
        Client::create(user("ann"), "/"),
    );
    refused(
        "max deletes his ticket",
        finish(&max, max.request("session/delete", json!({}))?),
    );
    finish(&ann, ann.request("session/delete", json!({}))?)?;

    while let Some(FeedEvent::Change(change)) = acmes_webhook.try_recv() {
        assert_eq!(change.owner.as_ref(), Some(&acme));
        if let ChangeKind::TurnEnded { outcome, .. } = change.kind {
            println!(
                "webhook to acme: a turn in {} is {outcome:?}",
                change.session
            );
        }
    }
    for bill in host.metrics().owners {
        let (customer, usage) = (
            bill.owner.as_ref().map_or("others", Owner::as_str),
            bill.usage,
        );
        println!("{customer}: {} turn, {usage:?}", bill.turns);
        assert_eq!((bill.turns, usage.sessions), (1, 1));
    }
    Ok(host.shutdown()?)
}

/// Waits for the answer to the prompt or the request with this number.
fn finish(client: &Client, number: u64) -> rejoin::Result<()> {
    loop {
        match client.events().recv().map_err(|_| Error::Closed)? {
            ClientEvent::Answer { prompt, result, .. } if prompt == number => {
                return result.map(drop);
            }
            ClientEvent::Response {
                request, result, ..
            } if request == number => {
                return result.map(drop);
            }
            _ => {}
        }
    }
}

fn refused<T>(what: &str, result: rejoin::Result<T>) {
    match result {
        Ok(_) => panic!("{what}, and was let through"),
        Err(error) => println!("{what}: {error}"),
    }
}

#[test]
fn each_role_gets_what_it_should_and_no_more() -> Result<(), BoxError> {
    main()
}
