//! Every reader comes to the same conversation, live or replayed, wherever its connection broke.

use fastrand::Rng;

use super::*;

/// What a client shows, by the protocol's rules alone: items in the order of their first mention.
#[derive(Clone, Default, Debug, PartialEq)]
struct Conversation(Vec<(Value, Value)>);

impl Conversation {
    fn after(mut self, frames: &[Value]) -> Self {
        for frame in frames.iter().filter(|frame| is("session/update")(frame)) {
            self.apply(&frame["params"]["sessionId"], update(frame));
        }
        self
    }

    fn apply(&mut self, session: &Value, update: &Value) {
        let kind = update["sessionUpdate"].as_str().unwrap();
        match kind.trim_end_matches("_chunk") {
            role @ ("user_message" | "agent_message" | "agent_thought") => {
                let text = self.item(json!([session, role, update["messageId"]]));
                let piece = |block: &Value| block["text"].as_str().unwrap().to_owned();
                *text = match update["content"].as_array() {
                    Some(whole) => whole.iter().map(piece).collect::<String>(),
                    None => {
                        text.as_str().unwrap_or_default().to_owned() + &piece(&update["content"])
                    }
                }
                .into();
            }
            "tool_call_update" => {
                let call = self.item(json!([session, "tool", update["toolCallId"]]));
                for (name, value) in update.as_object().unwrap() {
                    call[name] = value.clone();
                }
            }
            "plan_update" => {
                *self.item(json!([session, "plan", update["plan"]["planId"]])) =
                    update["plan"].clone()
            }
            _ => {}
        }
    }

    fn item(&mut self, key: Value) -> &mut Value {
        let known = self.0.iter().position(|(other, _)| *other == key);
        let index = known.unwrap_or_else(|| {
            self.0.push((key, Value::Null));
            self.0.len() - 1
        });
        &mut self.0[index].1
    }

    /// Each word that is shown in this role.
    fn words(&self, role: &str) -> Vec<&str> {
        let texts = self.0.iter().filter(|(key, _)| key[1] == role);
        let words = texts.flat_map(|(_, text)| text.as_str().unwrap().split_whitespace());
        sorted(words.filter(|word| word.starts_with("word")))
    }
}

fn sorted<'a>(words: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut words = Vec::from_iter(words);
    words.sort_unstable();
    words
}

/// An update of version 1, with its `_meta`.
fn any_update(random: &mut Rng) -> Value {
    let mut update = match random.u8(..10) {
        0 => {
            json!({"sessionUpdate": "tool_call", "toolCallId": format!("t{}", random.u8(..4)), "title": "Do"})
        }
        1 => json!({
            "sessionUpdate": "tool_call_update", "toolCallId": format!("t{}", random.u8(..4)), "title": null,
            "status": random.choice(["in_progress", "completed"]),
        }),
        2 => json!({"sessionUpdate": "plan", "entries": [
            {"content": random.u32(..).to_string(), "priority": "low", "status": "pending"},
        ]}),
        3 => json!({"sessionUpdate": "usage_update", "used": 1, "size": 2}),
        _ => json!({
            "sessionUpdate": random.choice(["agent_message_chunk", "agent_message_chunk", "agent_thought_chunk"]),
            "content": {"type": "text", "text": format!("word{} ", random.u32(..))},
        }),
    };
    if update.get("content").is_some() && random.u8(..3) == 0 {
        update["messageId"] = json!(random.choice([Some("a"), Some("b"), None]).unwrap());
    }
    match random.u8(..6) {
        0 => json!([update, {"rejoin.subSession": "helper"}]),
        _ => json!([update]),
    }
}

/// Runs turns that overlap, fail, ask and are cancelled.
fn converse(random: &mut Rng, driver: &mut Raw, session: &str) {
    let mut open = Vec::new();
    for _ in 0..random.usize(2..7) {
        match random.u8(..8) {
            0 => drop(driver.err("session/prompt", prompt(session, "fail"))),
            1 => {
                let turn = driver.prompt(session, "reset");
                let question = driver.take(is(QUESTION));
                if random.bool() {
                    driver.choose(&question, "allow");
                }
                open.push(turn);
            }
            _ => {
                let updates: Vec<_> = (0..random.usize(..25))
                    .map(|_| any_update(random))
                    .collect();
                let turn = driver.prompt(session, &format!("emit {}", json!(updates)));
                open.push(turn);
                if random.bool() {
                    driver.result(open.pop().unwrap());
                }
            }
        }
    }
    driver.notify("session/cancel", json!({"sessionId": session}));
    for turn in open {
        driver.result(turn);
    }
}

fn offset(frame: &Value) -> Option<u64> {
    record(frame)?["offset"].as_u64()
}

#[test]
fn every_reader_comes_to_the_same_conversation_from_any_point() {
    let seeds = std::env::var("REJOIN_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let (rig, mut random) = (rig(), Rng::with_seed(seed));
        let (mut driver, mut reader) = (rig.owner(), connect(&rig));
        let session = driver.create();
        reader.load("session/resume", rider(&session, json!({"fromOffset": 1})));
        converse(&mut random, &mut driver, &session);
        let live = reader.through(at(rig.high(&session)));
        let whole = Conversation::default().after(&live);

        let stored = rig.payloads(&session, "session_update");
        for role in ["agent_message", "agent_thought"] {
            let chunks = stored
                .iter()
                .filter(|one| one["sessionUpdate"] == format!("{role}_chunk"));
            let words = chunks.map(|chunk| chunk["content"]["text"].as_str().unwrap().trim());
            let words = sorted(words.filter(|word| word.starts_with("word")));
            assert_eq!(whole.words(role), words, "seed {seed}");
        }

        let merging = Rig {
            server: rig.server.clone().merge_replay(true),
            host: rig.host.clone(),
        };
        let replay = resume(&mut reader, &session, start());
        for history in [&replay, &resume(&mut connect(&merging), &session, start())] {
            assert_eq!(Conversation::default().after(history), whole, "seed {seed}");
            assert_eq!(
                whole.clone().after(history),
                whole,
                "seed {seed}, replayed twice"
            );
        }

        for frames in [&live, &replay] {
            for cut in (0..frames.len()).filter(|_| random.u8(..8) == 0) {
                let next = frames[..cut].iter().rev().find_map(offset).unwrap_or(0) + 1;
                let rest = resume(
                    &mut reader,
                    &session,
                    json!({"type": "_raxol/offset", "offset": next}),
                );
                let rejoined = Conversation::default().after(&frames[..cut]).after(&rest);
                assert_eq!(rejoined, whole, "seed {seed}, from {next}");
            }
        }
    }
}
