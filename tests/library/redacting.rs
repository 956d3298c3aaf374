//! Secrets leave a session or an export, and nothing else changes.

use std::fs;
use std::path::Path;

use rejoin::*;
use serde_json::{Value, json};

use crate::support::*;

const SECRET: &str = "sk-made-up-4711";

fn redact(host: &Host, id: &SessionId, secrets: &[&str]) -> Redaction {
    let secrets = Secrets::new(secrets.iter().copied()).unwrap();
    host.redact(id, &secrets, |_, _| {}).unwrap()
}

/// The updates without the prompt, after a redaction.
fn redacted(secrets: &[&str], updates: Vec<Value>) -> (Vec<Value>, Redaction) {
    let host = player();
    let session = host.create("/").unwrap();
    play(&session, "go", updates);
    let done = redact(&host, session.id(), secrets);
    let mut updates = payloads(&host, session.id(), kind::SESSION_UPDATE);
    (updates.split_off(1), done)
}

fn joined<'a>(updates: impl IntoIterator<Item = &'a Value>) -> String {
    let text = |update: &'a Value| update["content"]["text"].as_str().unwrap();
    updates.into_iter().map(text).collect()
}

fn has_file_with(folder: &Path, text: &str) -> bool {
    fs::read_dir(folder).unwrap().any(|entry| {
        let path = entry.unwrap().path();
        match path.is_dir() {
            true => has_file_with(&path, text),
            false => String::from_utf8_lossy(&fs::read(path).unwrap()).contains(text),
        }
    })
}

#[test]
fn however_a_message_is_cut_into_chunks_it_reads_as_if_the_whole_were_redacted() {
    let secrets = [SECRET, "pä\"ss\\wörd😀"];
    let words = [secrets[0], secrets[1], "sk-made", " ", "é\n", "-up-471"];
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let text: String = (0..30).map(|_| words[random.usize(..6)]).collect();
        let (characters, mut updates) = (Vec::from_iter(text.chars()), Vec::new());
        let mut rest = &characters[..];
        while !rest.is_empty() {
            let chunk = rest.split_off(..random.usize(..=rest.len().min(20)));
            updates.push(says(&String::from_iter(chunk.unwrap())));
            updates.extend(random.bool().then(|| thinks("hm")));
        }
        let (after, done) = redacted(&secrets, updates.clone());
        let wanted = secrets
            .iter()
            .fold(text, |text, own| text.replace(own, "[redacted]"));
        let said = (after.iter()).filter(|it| it["sessionUpdate"] == "agent_message_chunk");
        assert_eq!(joined(said), wanted, "seed {seed}");
        assert_eq!(done.places as usize, wanted.matches("[redacted]").count());
        assert_eq!(after.len(), updates.len());
    }
}

#[test]
fn secrets_that_overlap_leave_one_marker() {
    let updates = ["<abcd", "efgh> <aaa", "aaa>"].map(says).to_vec();
    let (after, done) = redacted(&["abcdef", "cdefgh", "bcde", "aaaa"], updates);
    assert_eq!(
        (&*joined(&after), done.places),
        ("<[redacted]> <[redacted]>", 2)
    );
}

#[test]
fn the_chunks_of_two_messages_may_alternate_or_each_have_an_id() {
    let of = |(id, text): (&str, &str)| {
        let mut update = says(text);
        update["messageId"] = id.into();
        update
    };
    let alternating = [("a", "sk-made"), ("b", "other"), ("a", "-up-4711.")];
    let (after, _) = redacted(&[SECRET], alternating.map(of).to_vec());
    assert_eq!(joined(&after), "[redacted]other.");
    let (after, _) = redacted(
        &[SECRET],
        [("a", "sk-made"), ("b", "-up-4711.")].map(of).to_vec(),
    );
    assert_eq!(joined(&after), "[redacted].");
}

#[test]
fn a_tool_call_loses_it_in_keys_numbers_printed_json_and_coloured_streamed_output() {
    let call = |secret: &str, quoted: &str, pin: Value| {
        json!({"sessionUpdate": "tool_call", "toolCallId": "1", "title": format!("echo {secret}"),
            "rawInput": {secret: [{"type": secret}], "pin": pin, "count": 7},
            "rawOutput": format!(r#"{{"password":"{quoted}"}}"#)})
    };
    let output = |data: &str| json!({"sessionUpdate": "tool_call_update", "toolCallId": "1", "_meta": {"terminal_output": {"data": data}}});
    let updates = vec![
        call(SECRET, r#"a\"b\\c"#, 48151623.into()),
        output("KEY=\x1b[01;31m\x1b[Ksk-\x1b["),
        output("m\x1b[Kmade-up-4711\n"),
    ];
    let (after, done) = redacted(&[SECRET, r#"a"b\c"#, "48151623"], updates);
    let wanted = [
        call("[redacted]", "[redacted]", "[redacted]".into()),
        output("KEY=\x1b[01;31m\x1b[K[redacted]"),
        output("\n"),
    ];
    assert_eq!((after, done.places), (wanted.to_vec(), 6));
}

#[test]
fn the_names_of_the_protocol_stay_and_are_counted() {
    let (after, done) = redacted(&["text"], vec![says("my text")]);
    assert_eq!(after, [says("my [redacted]")]);
    assert_eq!((done.places, done.kept), (1, 4));
}

#[test]
fn a_redaction_keeps_offsets_and_other_bytes_and_tells_readers_that_they_have_diverged() {
    let dir = tempfile::tempdir().unwrap();
    let host = counter().open(dir.path()).unwrap();
    let follower = Host::builder().read_only(true).open(dir.path()).unwrap();
    let session = host.create("/").unwrap();
    let id = session.id();
    let spelled = r#"{ "a": "\u00e9",  "b": "\u0073k-made-up-4711", "c": 1.50 }"#;
    ask(&session, &format!("use {SECRET}"));
    ask(&session, "stream 3000");
    host.pack(id, |_, _| {}).unwrap();
    ask(&session, "increment");
    session.append("note", spelled).unwrap();
    session.append("plain", &format!("\"{SECRET}\"")).unwrap();
    let before = history(&host, id);
    let resume = Attach::from_offset(session.high_watermark().next()).epoch(session.epoch());
    let readers = [&host, &follower].map(|host| host.attach(id, resume.clone()).unwrap());
    let aside = dir.path().join(format!(".damaged-{id}-0123"));
    fs::create_dir(&aside).unwrap();
    fs::write(aside.join("segment-00000000.rj"), SECRET).unwrap();

    let done = redact(&host, id, &[SECRET]);
    assert!(done.places >= 3 && done.copies_removed == 1);
    assert!(!has_file_with(dir.path(), SECRET));
    for (mut reader, host) in readers.into_iter().zip([&host, &follower]) {
        while !matches!(reader.recv().unwrap(), Event::Closed(_)) {}
        let resumed = host.attach(id, resume.clone());
        assert!(matches!(resumed, Err(Error::Diverged { .. })));
    }
    let after = history(&follower, id);
    let (note, after) = after.split_last().unwrap();
    assert_eq!(note.as_record().kind(), kind::SESSION_REDACTED);
    assert_eq!(after.len(), before.len());
    for (old, new) in before.iter().zip(after) {
        let (old, new) = (old.as_record(), new.as_record());
        let wanted = old
            .payload()
            .replace("\\u0073", "s")
            .replace(SECRET, "[redacted]");
        assert_eq!(
            (new.ts(), new.turn(), new.payload()),
            (old.ts(), old.turn(), &*wanted)
        );
    }
    assert_eq!(host.info(id).unwrap().title.unwrap(), "use [redacted]");
    assert!(exported(&host, id, &Export::markdown()).contains("Secrets were redacted"));
    assert_eq!(ask(&host.open(id).unwrap(), "increment"), "count: 2");

    // With nothing to take out, nobody diverges.
    let session = host.open(id).unwrap();
    let resume = Attach::from_offset(session.high_watermark().next()).epoch(session.epoch());
    assert_eq!(redact(&host, id, &[SECRET]), Redaction::default());
    host.attach(id, resume).unwrap();
    assert!(host.verify(id, |_, _| {}).unwrap() > 3000);
}

#[test]
fn a_session_with_a_turn_or_another_writer_is_left_alone() {
    let ((host, session), secrets) = (busy(), Secrets::new(["increment"]).unwrap());
    let error = host.redact(session.id(), &secrets, |_, _| {}).unwrap_err();
    assert!(error.to_string().contains("has a turn"), "{error}");
    let state = host.info(session.id()).unwrap().state;
    assert_eq!(state, SessionState::WaitingForApproval);

    let dir = tempfile::tempdir().unwrap();
    let [holder, other] = [(); 2].map(|()| counter().open(dir.path()).unwrap());
    let session = holder.create("/").unwrap();
    let refused = other.redact(session.id(), &secrets, |_, _| {});
    assert!(matches!(refused, Err(Error::Locked(_))));
}

#[test]
fn an_export_is_redacted_with_its_title_and_the_session_is_not() {
    let (host, secrets) = (player(), Secrets::new([SECRET]).unwrap());
    let session = host.create("/").unwrap();
    // The title ends in the middle of the secret.
    let prompt = format!("{} {SECRET}", "x".repeat(70));
    play(&session, &prompt, ["sk-made", "-up-4711"].map(says));
    let (id, before) = (session.id(), history(&host, session.id()));
    for format in [Export::markdown(), Export::json_lines(), Export::archive()] {
        let file = exported(&host, id, &format.redacting(secrets.clone()));
        assert!(
            file.contains("redacted") && !file.contains("sk-m"),
            "{file}"
        );
    }
    let (there, format) = (player(), Export::archive().redacting(secrets.clone()));
    import(&there, &exported(&host, id, &format)).unwrap();
    let count = |host: &Host| host.count_secrets(id, &secrets, |_, _| {}).unwrap();
    assert_eq!((count(&there), count(&host)), (0, 2));
    assert_eq!(history(&host, id), before);
}

#[test]
fn lines_are_read_as_people_save_them_and_no_error_shows_a_secret() {
    let secrets = Secrets::from_lines("\u{feff}first \r\n\r\n\ttwo words\r\n").unwrap();
    assert_eq!(secrets.expose(), ["first", "two words"]);
    assert_eq!(format!("{secrets:?}"), "Secrets(2)");
    let (long, many) = ("x".repeat(20_000), "many\n".repeat(2000));
    for (text, cause) in [
        (" \n", "no secret"),
        ("first\n\nxyz", "line 3 has fewer than 4"),
        ("dacted", "part of the marker"),
        ("k\0e\0y\0", "UTF-8"),
        (long.as_str(), "more than 16384 bytes"),
        (many.as_str(), "line 1025"),
    ] {
        let error = Secrets::from_lines(text).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains(text), "{error}");
    }
}
