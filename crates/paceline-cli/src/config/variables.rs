//! `${NAME}` in a value stands for that environment variable.

/// `$${` is a plain `${`. A variable's own text is never expanded.
pub fn expand(mut text: &str, lookup: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        expanded += before;
        if before.ends_with('$') {
            expanded.push('{');
            text = rest;
            continue;
        }
        let is_name = |name: &str| {
            !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
        };
        let (name, after) = rest
            .split_once('}')
            .filter(|(name, _)| is_name(name))
            .ok_or("write a variable as ${NAME}, with no default, or a plain ${ as $${")?;
        let value = lookup(name).filter(|value| !value.trim().is_empty());
        expanded += &value.ok_or_else(|| format!("the variable {name} is not set, or is empty"))?;
        text = after;
    }
    Ok(expanded + text)
}

#[cfg(test)]
mod tests {
    fn expand(text: &str) -> Result<String, String> {
        let known = [("HOST", "a.test"), ("EMPTY", ""), ("NESTED", "${HOST}")];
        super::expand(text, |name| known.iter().find(|it| it.0 == name).map(|it| it.1.into()))
    }

    #[test]
    fn variables_are_replaced_once() {
        assert_eq!(expand("redis://${HOST}:1/${HOST}").unwrap(), "redis://a.test:1/a.test");
        assert_eq!(expand("${NESTED} $${HOST} $1").unwrap(), "${HOST} ${HOST} $1");
    }

    #[test]
    fn a_missing_or_misshapen_variable_is_an_error() {
        assert!(expand("${OTHER}").unwrap_err().contains("OTHER is not set"));
        assert!(expand("${EMPTY}").unwrap_err().contains("EMPTY is not set"));
        for text in ["${HOST", "${}", "${HOST:-x}"] {
            assert!(expand(text).unwrap_err().contains("${NAME}"), "{text}");
        }
    }
}
