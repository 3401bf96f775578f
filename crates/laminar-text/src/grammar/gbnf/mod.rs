//! Translates llama.cpp's GBNF to `llguidance`'s Lark.
//!
//! GBNF has no lexer, and Lark's is greedy: `[a-z]+` as a terminal would swallow an `"s"` that must follow it. So there
//! is either one terminal for the whole grammar, which is fast but needs rules that do not recurse, or one for each
//! character.

mod parse;

use std::collections::{BTreeMap, HashMap};

use parse::Node;

/// The Lark grammar of the same texts, or what is wrong with `source`.
pub(super) fn to_lark(source: &str) -> Result<String, String> {
    let rules = parse::rules(source)?;
    let mut reach =
        Reach { rules: &rules, numbers: HashMap::new(), open: Vec::new(), used: Vec::new(), recurses: false };
    reach.rule("root")?;
    // Lark names a terminal in upper case.
    let prefix = if reach.recurses { "rule_" } else { "RULE_" };
    let name = |rule: &str| format!("{prefix}{}", reach.numbers[rule]);
    let definitions = reach.used.iter().map(|rule| format!("{}: {}\n", name(rule), write(&rules[*rule], &name)));
    Ok(format!("start: {}\n{}", name("root"), String::from_iter(definitions)))
}

/// Finds the rules that the root leads to.
struct Reach<'a> {
    rules: &'a BTreeMap<String, Node>,
    /// Each one's place in `used`.
    numbers: HashMap<&'a str, usize>,
    /// For each of `used`, whether it is still being visited.
    open: Vec<bool>,
    used: Vec<&'a str>,
    recurses: bool,
}

impl<'a> Reach<'a> {
    fn rule(&mut self, name: &'a str) -> Result<(), String> {
        if let Some(&number) = self.numbers.get(name) {
            self.recurses |= self.open[number];
            return Ok(());
        }
        let body = self.rules.get(name).ok_or_else(|| format!("the rule `{name:.64}` is not defined"))?;
        let number = self.used.len();
        self.numbers.insert(name, number);
        self.used.push(name);
        self.open.push(true);
        self.node(body)?;
        self.open[number] = false;
        Ok(())
    }

    fn node(&mut self, node: &'a Node) -> Result<(), String> {
        match node {
            Node::Character(_) => Ok(()),
            Node::Rule(name) => self.rule(name),
            Node::Sequence(nodes) | Node::Choice(nodes) => nodes.iter().try_for_each(|node| self.node(node)),
            Node::Repeat { node, .. } => self.node(node),
        }
    }
}

fn write(node: &Node, name: &dyn Fn(&str) -> String) -> String {
    let all = |nodes: &[Node], separator| Vec::from_iter(nodes.iter().map(|node| write(node, name))).join(separator);
    match node {
        Node::Character(regex) => format!("/{regex}/"),
        Node::Rule(rule) => name(rule),
        Node::Sequence(nodes) if nodes.is_empty() => "\"\"".into(),
        Node::Sequence(nodes) => all(nodes, " "),
        Node::Choice(nodes) => format!("({})", all(nodes, " | ")),
        Node::Repeat { node, min, max } => {
            let max = max.map(|max| max.to_string()).unwrap_or_default();
            match **node {
                Node::Sequence(_) | Node::Repeat { .. } => format!("({}){{{min},{max}}}", write(node, name)),
                _ => format!("{}{{{min},{max}}}", write(node, name)),
            }
        }
    }
}
