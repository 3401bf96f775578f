//! Chat completions as opencode and GuideLLM send them.

use serde_json::json;

use super::{call, chat_answer, function, path_schema, seeded, serve};
use crate::served::{CHAT, joined, with};

#[test]
fn the_settings_of_opencode_and_guidellm_change_no_answer() {
    let (server, _model) = serve(&[]);
    let schema = with(&path_schema(), json!({ "$schema": "https://json-schema.org/draft/2020-12/schema" }));
    let plain = json!({
        "messages": [
            { "role": "system", "content": "Be brief." },
            { "role": "user", "content": [{ "type": "text", "text": "Fix it." }] },
            { "role": "assistant", "content": "", "tool_calls": [call("a", "read", json!({ "path": "x" }))] },
            { "role": "tool", "tool_call_id": "a", "content": "old" },
        ],
        "tools": [function("read", "Reads.", &schema)],
    });
    let (text, prompt_tokens) = chat_answer(&server, plain.clone());
    let opencode = json!({ "max_tokens": 12, "tool_choice": "auto", "stream_options": { "include_usage": true } });
    let every_chunk = json!({ "include_usage": true, "continuous_usage_stats": true });
    let guidellm = json!({ "max_completion_tokens": 12, "stop": null, "stream_options": every_chunk });
    for settings in [opencode, guidellm] {
        let chunks = server.post(CHAT, &with(&seeded(with(&plain, settings)), json!({ "stream": true }))).chunks();
        assert_eq!(joined(&chunks, "/delta/content"), text);
        assert_eq!(chunks.last().unwrap()["usage"]["prompt_tokens"], prompt_tokens);
    }
}
