//! Small templates in each family's markup, with answers in it, for the tests of chats, decoders and grammars.

use laminar_text::{Chat, ChatPrompt, ChatTemplate, Decoder, Message, Part, Tokenizer};
use serde_json::{Value, json};

use crate::{byte_level, in_folder};

/// The fixtures' `<|im_end|>`.
pub const END: u32 = 2;

pub fn template(source: &str) -> ChatTemplate {
    in_folder(&[], |metadata| ChatTemplate::with_source(metadata, source.into())).unwrap()
}

pub struct Family {
    /// How its template writes the call `f`. Phi-4's writes none.
    pub call: &'static str,
    /// An answer that calls `find` with [`ARGUMENTS`], and one that goes on to call `ping`.
    pub one: &'static str,
    pub two: &'static str,
}

pub const ARGUMENTS: &str = r#"{"code": "007", "count": 7}"#;

pub const HERMES: Family = Family {
    call: r#"<tool_call>{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}</tool_call>"#,
    one: "<tool_call>\n{\"name\": \"find\", \"arguments\": ARGS}\n</tool_call>",
    two: "<tool_call>\n{\"name\": \"find\", \"arguments\": ARGS}\n</tool_call>\n\
          <tool_call>\n{\"name\": \"ping\", \"arguments\": {}}\n</tool_call>",
};

pub const XML: Family = Family {
    call: "<tool_call><function={{ f.name }}>\
           {% for k, v in f.arguments | items %}<parameter={{ k }}>{{ v }}{% endfor %}",
    one: "<tool_call>\n<function=find>\n<parameter=code>\n007\n</parameter>\n<parameter=count>\n7\n</parameter>\n\
          </function>\n</tool_call>",
    two: "<tool_call>\n<function=find>\n<parameter=code>\n007\n</parameter>\n<parameter=count>\n7\n</parameter>\n\
          </function>\n</tool_call>\n<tool_call>\n<function=ping>\n</function>\n</tool_call>",
};

pub const HARMONY: Family = Family {
    call: "{# <|channel|>analysis<|message|> #} to=functions.{{ f.name }}<|channel|>commentary json<|message|>\
           {{ f.arguments | tojson }}",
    one: "<|channel|>commentary to=functions.find <|constrain|>json<|message|>ARGS",
    two: "",
};

pub const LLAMA: Family = Family {
    call: r#"{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}"#,
    one: r#"{"name": "find", "parameters": ARGS}"#,
    two: "",
};

pub const GLM: Family = Family {
    call: "<tool_call>{{ f.name }}{% for k, v in f.arguments | items %}<arg_key>{{ k }}</arg_key><arg_value>{{ v }}\
           {% endfor %}",
    one: "<tool_call>find<arg_key>code</arg_key><arg_value>007</arg_value><arg_key>count</arg_key>\
          <arg_value>7</arg_value></tool_call>",
    two: "<tool_call>find<arg_key>code</arg_key><arg_value>007</arg_value><arg_key>count</arg_key>\
          <arg_value>7</arg_value></tool_call><tool_call>ping</tool_call>",
};

pub const MINIMAX: Family = Family {
    call: "<minimax:tool_call><invoke name=\"{{ f.name }}\">\
           {% for k, v in f.arguments | items %}<parameter name=\"{{ k }}\">{{ v }}{% endfor %}",
    one: "<minimax:tool_call>\n<invoke name=\"find\">\n<parameter name=\"code\">007</parameter>\n\
          <parameter name=\"count\">7</parameter>\n</invoke>\n</minimax:tool_call>",
    two: "<minimax:tool_call>\n<invoke name=\"find\">\n<parameter name=\"code\">007</parameter>\n\
          <parameter name=\"count\">7</parameter>\n</invoke>\n<invoke name=\"ping\">\n</invoke>\n</minimax:tool_call>",
};

pub const DSML: Family = Family {
    call: "<｜DSML｜function_calls><｜DSML｜invoke name=\"{{ f.name }}\">\
           {% for k, v in f.arguments | items %}<｜DSML｜parameter name=\"{{ k }}\" string=\"true\">{{ v }}{% endfor %}",
    one: "<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"find\">\n\
          <｜DSML｜parameter name=\"code\" string=\"true\">007</｜DSML｜parameter>\n\
          <｜DSML｜parameter name=\"count\" string=\"false\">7</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜function_calls>",
    two: "<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"find\">\n\
          <｜DSML｜parameter name=\"code\" string=\"true\">007</｜DSML｜parameter>\n\
          <｜DSML｜parameter name=\"count\" string=\"false\">7</｜DSML｜parameter>\n</｜DSML｜invoke>\n\
          <｜DSML｜invoke name=\"ping\">\n</｜DSML｜invoke>\n</｜DSML｜function_calls>",
};

const DSML_V4: Family = Family {
    call: "<｜DSML｜tool_calls><｜DSML｜invoke name=\"{{ f.name }}\">\
           {% for k, v in f.arguments | items %}<｜DSML｜parameter name=\"{{ k }}\" string=\"true\">{{ v }}{% endfor %}",
    one: "<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"find\">\n\
          <｜DSML｜parameter name=\"code\" string=\"true\">007</｜DSML｜parameter>\n\
          <｜DSML｜parameter name=\"count\" string=\"false\">7</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>",
    two: "<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"find\">\n\
          <｜DSML｜parameter name=\"code\" string=\"true\">007</｜DSML｜parameter>\n\
          <｜DSML｜parameter name=\"count\" string=\"false\">7</｜DSML｜parameter>\n</｜DSML｜invoke>\n\
          <｜DSML｜invoke name=\"ping\">\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>",
};

pub const KIMI: Family = Family {
    call: "<|tool_calls_section_begin|><|tool_call_begin|>{{ c.id }}<|tool_call_argument_begin|>\
           {{ f.arguments | tojson }}",
    one: "<|tool_calls_section_begin|><|tool_call_begin|>functions.find:0<|tool_call_argument_begin|>ARGS\
          <|tool_call_end|><|tool_calls_section_end|>",
    two: "<|tool_calls_section_begin|><|tool_call_begin|>functions.find:9<|tool_call_argument_begin|>ARGS\
          <|tool_call_end|><|tool_call_begin|>functions.ping:10<|tool_call_argument_begin|>{}<|tool_call_end|>\
          <|tool_calls_section_end|>",
};

pub const GEMMA: Family = Family {
    call: "<|tool_call>call:{{ f.name + '{' }}{% for k, v in f.arguments | items %}{{ k }}:{{ v }}{% endfor %}",
    one: r#"<|tool_call>call:find{code:<|"|>007<|"|>,count:7}<tool_call|>"#,
    two: r#"<|tool_call>call:find{code:<|"|>007<|"|>,count:7}<tool_call|><|tool_call>call:ping{}<tool_call|>"#,
};

pub const PYTHON: Family = Family {
    call: "<|tool_call_start|>[{{ f.name }}({% for k, v in f.arguments | items %}{{ k }}='{{ v }}'{% endfor %})]",
    one: r#"<|tool_call_start|>[find(code="007", count=7)]<|tool_call_end|>"#,
    two: r#"<|tool_call_start|>[find(code="007", count=7), ping()]<|tool_call_end|>"#,
};

pub const FAMILIES: [Family; 20] = [
    HERMES,
    XML,
    HARMONY,
    LLAMA,
    Family {
        call: "<|tool_call|>[{{ f | tojson }}]",
        one: r#"<|tool_call|>[{"name": "find", "arguments": ARGS}]"#,
        two: r#"<|tool_call|>[{"name": "find", "arguments": ARGS}, {"name": "ping", "arguments": {}}]"#,
    },
    Family {
        call: "[TOOL_CALLS][{{ f | tojson }}]",
        one: r#"[TOOL_CALLS][{"name": "find", "arguments": ARGS}]"#,
        two: r#"[TOOL_CALLS][{"name": "find", "arguments": ARGS}, {"name": "ping", "arguments": {}}]"#,
    },
    Family {
        call: "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}",
        one: "[TOOL_CALLS]find[CALL_ID]a1b2c3d4e[ARGS]ARGS",
        two: "[TOOL_CALLS]find[ARGS]ARGS[TOOL_CALLS]ping[ARGS]{}",
    },
    Family {
        call: "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>{{ f.name + '<｜tool▁sep｜>' + f.arguments }}",
        one: "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>find<｜tool▁sep｜>ARGS<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
        two: "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>find<｜tool▁sep｜>ARGS<｜tool▁call▁end｜>\
              <｜tool▁call▁begin｜>ping<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    },
    Family {
        call: "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>{{ f.name }}\n```json\n{{ f.arguments }}",
        one: "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>find\n```json\nARGS\n```\
              <｜tool▁call▁end｜><｜tool▁calls▁end｜>",
        two: "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>find\n```json\nARGS\n```<｜tool▁call▁end｜>\n\
              <｜tool▁call▁begin｜>function<｜tool▁sep｜>ping\n```json\n{}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    },
    GLM,
    Family {
        one: "<tool_call>find\n<arg_key>code</arg_key>\n<arg_value>007</arg_value>\n<arg_key>count</arg_key>\n\
              <arg_value>7</arg_value>\n</tool_call>",
        two: "<tool_call>find\n<arg_key>code</arg_key>\n<arg_value>007</arg_value>\n<arg_key>count</arg_key>\n\
              <arg_value>7</arg_value>\n</tool_call>\n<tool_call>ping\n</tool_call>",
        ..GLM
    },
    MINIMAX,
    DSML,
    DSML_V4,
    Family {
        call: "<TOOLCALL>[{{ f | tojson }}]",
        one: r#"<TOOLCALL>[{"name": "find", "arguments": ARGS}]</TOOLCALL>"#,
        two: r#"<TOOLCALL>[{"name": "find", "arguments": ARGS}, {"name": "ping", "arguments": {}}]</TOOLCALL>"#,
    },
    KIMI,
    GEMMA,
    PYTHON,
    Family {
        call: "<function_calls>{{ f.name }}({% for k, v in f.arguments | items %}{{ k }}={{ v | tojson }}{% endfor %})",
        one: r#"<function_calls>find(code="007", count=7)</function_calls>"#,
        two: "<function_calls>find(code=\"007\", count=7)\nping()</function_calls>",
    },
    Family {
        call: "",
        one: r#"<|tool_call|>[{"name": "find", "arguments": ARGS}]<|/tool_call|>"#,
        two: r#"<|tool_call|>[{"name": "find", "arguments": ARGS}, {"name": "ping", "arguments": {}}]<|/tool_call|>"#,
    },
];

/// An answer with its `ARGS` filled in.
pub fn filled(answer: &str) -> String {
    answer.replace("[ARGS]", "[]]").replace("ARGS", ARGUMENTS).replace("[]]", "[ARGS]")
}

impl Family {
    /// The prompt for a chat, from a template whose generation prompt is `end`.
    pub fn prompt(&self, chat: &Chat, end: &str) -> ChatPrompt {
        let calls = format!("{{% for c in m.tool_calls %}}{{% set f = c.function %}}{}{{% endfor %}}", self.call);
        let source = format!("{{{{ tools }}}}{{% for m in messages %}}{{{{ m.content }}}}{calls}{{% endfor %}}{end}");
        template(&if self.call.is_empty() { [TOOLS_IN_SYSTEM, end].concat() } else { source }).prompt(chat).unwrap()
    }
}

/// A template that takes tools as Phi-4's does.
pub const TOOLS_IN_SYSTEM: &str = "{% for m in messages %}{{ m.role }}: {{ m.content }}\
    {% if m.tools %}{{ '<|tool|>' + m.tools + '<|/tool|>' }}{% endif %};{% endfor %}";

/// Generation prompts that leave reasoning to the model, open it, and rule it out.
pub const MAY_THINK: &str = "{# <think> #}";
pub const THINKS: &str = "<think>\n\n";
pub const DOES_NOT_THINK: &str = "<think></think>";

pub fn tool(name: &str, parameters: Value) -> Value {
    json!({"type": "function", "function": {"name": name, "parameters": parameters}})
}

pub fn plain_chat() -> Chat {
    Chat::new(vec![Message::user("Hi")])
}

pub fn tool_chat() -> Chat {
    let properties = json!({"code": {"type": "string"}, "count": {"type": "integer"}});
    let find = json!({"properties": properties, "required": ["code", "count"], "additionalProperties": false});
    let mut chat = plain_chat();
    chat.tools = vec![tool("find", find), tool("ping", Value::Null)];
    chat
}

pub const MARKERS: &str = "<think> </think> [THINK] [/THINK] <tool_call> </tool_call> <|tool_call|> <|/tool_call|> <|python_tag|> \
    [TOOL_CALLS] [CALL_ID] [ARGS] <｜tool▁calls▁begin｜> <｜tool▁call▁begin｜> <｜tool▁sep｜> <｜tool▁call▁end｜> \
    <｜tool▁calls▁end｜> <|channel|> <|message|> <|constrain|> <|start|> <|end|> <arg_key> </arg_key> <arg_value> \
    </arg_value> <minimax:tool_call> </minimax:tool_call> <|tool_calls_section_begin|> <|tool_calls_section_end|> \
    <|tool_call_begin|> <|tool_call_argument_begin|> <|tool_call_end|> <|tool_call> <tool_call|> <|\"|> <|channel> \
    <channel|> <|tool_call_start|> <function_calls> </function_calls> ｜DSML｜";

/// Vocabularies in which the markers are plain text, added tokens and special tokens, and one that straddles them.
pub fn tokenizers() -> [Tokenizer; 4] {
    let straddling = ["k>\n\n{", ">\n{\"name", "}}\n</tool", "7\n</p", "\": {\"", "]}", ".\n<", "aE", "Db"].join(" ");
    [("", false), (MARKERS, false), (MARKERS, true), (&straddling, false)].map(|(tokens, special)| {
        let mut file = byte_level();
        let tokens = tokens.split(' ').filter(|token| !token.is_empty()).zip(320..);
        let tokens = tokens.map(|(token, id)| json!({"id": id, "content": token, "special": special}));
        file["added_tokens"].as_array_mut().unwrap().extend(tokens);
        in_folder(&[("tokenizer.json", file), ("config.json", json!({"eos_token_id": [0, END]}))], Tokenizer::of)
            .unwrap()
    })
}

/// An answer's parts, joined.
#[derive(Debug, Default, PartialEq)]
pub struct Answer {
    pub reasoning: String,
    pub content: String,
    pub calls: Vec<(String, String)>,
}

pub fn answer(reasoning: &str, content: &str, calls: &[(&str, &str)]) -> Answer {
    let calls = calls.iter().map(|&(name, arguments)| (name.into(), arguments.into())).collect();
    Answer { reasoning: reasoning.into(), content: content.into(), calls }
}

pub fn decode(tokenizer: &Tokenizer, mut decoder: Decoder, ids: &[u32]) -> Answer {
    let mut parts = Vec::new();
    ids.iter().for_each(|&id| decoder.push(tokenizer, id, &mut parts));
    decoder.finish(&mut parts);
    let mut answer = Answer::default();
    for part in parts {
        let (joined, text) = match part {
            Part::Content(text) => (&mut answer.content, text),
            Part::Reasoning(text) => (&mut answer.reasoning, text),
            Part::Arguments { index, text } => (&mut answer.calls[index].1, text),
            Part::Call { index, name } => {
                assert_eq!(index, answer.calls.len());
                answer.calls.push((name, String::new()));
                continue;
            }
            part => panic!("{part:?} is new"),
        };
        assert!(!text.is_empty());
        *joined += &text;
    }
    answer
}
