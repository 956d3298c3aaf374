//! The updates whose shape has changed.

use super::*;

fn projected(stored: Value) -> Value {
    let rig = rig();
    let mut client = connect(&rig);
    let session = client.create();
    let (_, frames) = run(&mut client, &session, &emit(&[stored]));
    update(&frames[frames.len() - 2]).clone()
}

fn diff(path: &str, old: Option<&str>, new: &str) -> Value {
    let content = json!([{"type": "diff", "path": path, "oldText": old, "newText": new}]);
    let call = json!({"sessionUpdate": "tool_call", "toolCallId": "t", "title": "Edit", "content": content});
    projected(call)["content"][0].take()
}

#[test]
fn a_null_that_meant_unchanged_clears_nothing() {
    let stored = json!({
        "sessionUpdate": "tool_call_update", "toolCallId": "t", "title": null, "status": "completed",
        "content": [{"type": "terminal", "terminalId": "the client's"}],
    });
    let expected = json!({"sessionUpdate": "tool_call_update", "toolCallId": "t", "status": "completed", "content": []});
    assert_eq!(projected(stored), expected);
}

#[test]
fn a_diff_becomes_a_patch() {
    let changed = diff("/a", Some("1\n2\n3\n4\n5\n6"), "1\n2\n3\n4\n5\nsix\n");
    assert_eq!(changed["changes"][0]["operation"], "modify");
    let hunk = "@@ -3,4 +3,4 @@\n 3\n 4\n 5\n-6\n\\ No newline at end of file\n+six\n";
    assert_eq!(
        changed["patch"]["text"],
        format!("diff --git /a /a\n--- /a\n+++ /a\n{hunk}")
    );

    let added = diff("/b\n+x", None, "new\n");
    assert_eq!(added["changes"][0]["operation"], "add");
    let lines: Vec<_> = added["patch"]["text"].as_str().unwrap().lines().collect();
    assert_eq!(
        lines[2..],
        [
            "--- /dev/null",
            r#"+++ "/b\n+x""#,
            "@@ -0,0 +1,1 @@",
            "+new"
        ]
    );
    assert_eq!(diff("/c", Some("same"), "same").get("patch"), None);
}

#[test]
fn a_patch_turns_the_old_text_into_the_new() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..40 {
        let old: Vec<_> = (0..random.usize(..60))
            .map(|n| format!("{}\n", n % 23))
            .collect();
        let mut new = old.clone();
        for _ in 0..random.usize(1..5) {
            let at = random.usize(..=new.len());
            let end = new.len().min(at + random.usize(..3));
            new.splice(
                at..end,
                (0..random.usize(..3)).map(|n| format!("new {n}\n")),
            );
        }
        let patch = diff("/a", Some(&old.concat()), &new.concat())["patch"]["text"].take();
        let (mut made, mut next) = (Vec::new(), 0);
        for line in patch
            .as_str()
            .unwrap_or_default()
            .split_inclusive('\n')
            .skip(3)
        {
            let (sign, text) = line.split_at(1);
            if sign == "@" {
                let numbers = line
                    .split(|c: char| !c.is_ascii_digit())
                    .filter_map(|n| n.parse().ok());
                let [from, count, to, new_count] = Vec::<usize>::from_iter(numbers)[..] else {
                    panic!("{line}")
                };
                let from = from - usize::from(count > 0);
                made.extend_from_slice(&old[next..from]);
                assert_eq!(made.len(), to - usize::from(new_count > 0), "{patch}");
                next = from;
                continue;
            }
            if sign != "+" {
                assert_eq!(old[next], text, "{patch}");
                next += 1;
            }
            made.extend((sign != "-").then(|| text.to_owned()));
        }
        made.extend_from_slice(&old[next..]);
        assert_eq!(made, new, "{patch}");
    }
}

#[test]
fn a_plan_has_one_id_and_an_unknown_update_passes_unchanged() {
    let entries = json!([{"content": "Look", "priority": "high", "status": "pending"}]);
    let plan = projected(json!({"sessionUpdate": "plan", "entries": entries}));
    assert_eq!(
        plan["plan"],
        json!({"type": "items", "planId": "rejoin-plan", "entries": entries})
    );
    let unknown = json!({"sessionUpdate": "_vendor", "x": null});
    assert_eq!(projected(unknown.clone()), unknown);
}
