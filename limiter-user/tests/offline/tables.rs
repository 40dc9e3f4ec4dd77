//! Seeded tables, read by limiter and by a reader that shares no code with it.

use fastrand::Rng;
use limiter_user::lists::read_prefixes;

const NOTES: [&str; 9] = [
    "",
    "scanner",
    "seen with 198.51.100.1",
    "a, 198.51.100.2; b\t198.51.100.3",
    "\"quoted\", and 5\" more",
    "two\n198.51.100.4,198.51.100.5\nlines",
    "ticket #7 // see 198.51.100.6",
    "2001:db8:bad::1",
    "Zoë",
];

#[test]
fn a_seeded_table_gives_what_an_independent_reader_finds_in_its_address_columns() {
    for seed in 0..2000 {
        let mut random = Rng::with_seed(seed);
        let delimiter = *random.choice(&[',', ';', '\t']).unwrap();
        let text = table(&mut random, delimiter);
        let title = if random.bool() { "Blocked in May\n\n" } else { "" };
        let saved =
            format!("{title}{text}").replace('\n', if random.bool() { "\r\n" } else { "\n" });
        let read = read_prefixes("table", saved.as_bytes());
        let read = read.unwrap_or_else(|problem| panic!("seed {seed}: {problem}\n{saved}"));
        let mut found: Vec<_> = read.iter().map(ToString::to_string).collect();
        found.sort();
        assert_eq!(found, addresses_in(&text, delimiter), "seed {seed}:\n{saved}");
    }
}

fn table(random: &mut Rng, delimiter: char) -> String {
    let address_columns: [&[&str]; 4] =
        [&["ip"], &["IPv4", "IPv6"], &["IPv4 Address", "IPv6 prefix"], &["IP", "ip"]];
    let mut names = random.choice(address_columns).unwrap().to_vec();
    names.extend(&["note", "Reporter", "comment"][..random.usize(..=3)]);
    random.shuffle(&mut names);
    let mut rows = vec![names.iter().map(ToString::to_string).collect::<Vec<_>>()];
    for _ in 0..random.usize(1..8) {
        let mut has_an_address = false;
        let cell = |name: &&str| match name {
            _ if !is_of_addresses(name) => random.choice(NOTES).unwrap().to_owned(),
            _ if std::mem::replace(&mut has_an_address, true) && random.bool() => String::new(),
            _ if name.contains('6') => format!("2001:db8:{:x}::/48", random.u16(1..)),
            _ => format!("192.0.2.{}", random.u8(..)),
        };
        rows.push(names.iter().map(cell).collect());
    }
    let quotes_all = random.bool();
    let quoted = |cell: &String| match quotes_all || cell.contains([delimiter, '"', '\n']) {
        true => format!("\"{}\"", cell.replace('"', "\"\"")),
        false => cell.clone(),
    };
    let line =
        |row: &Vec<_>| row.iter().map(quoted).collect::<Vec<_>>().join(&delimiter.to_string());
    rows.iter().map(|row| line(row) + "\n").collect()
}

fn is_of_addresses(name: &str) -> bool {
    name.to_lowercase().starts_with("ip")
}

/// RFC 4180, a letter at a time.
fn addresses_in(text: &str, delimiter: char) -> Vec<String> {
    let mut rows = vec![vec![String::new()]];
    let mut is_quoted = false;
    let mut letters = text.chars().peekable();
    while let Some(letter) = letters.next() {
        let row = rows.last_mut().unwrap();
        match letter {
            '"' if is_quoted && letters.next_if_eq(&'"').is_some() => {
                row.last_mut().unwrap().push('"')
            }
            '"' => is_quoted = !is_quoted,
            '\n' if !is_quoted => rows.push(vec![String::new()]),
            _ if letter == delimiter && !is_quoted => row.push(String::new()),
            _ => row.last_mut().unwrap().push(letter),
        }
    }
    let cells = rows[1..].iter().flat_map(|row| rows[0].iter().zip(row));
    let wanted = cells.filter(|(name, cell)| is_of_addresses(name) && !cell.is_empty());
    let mut addresses: Vec<_> = wanted.map(|(_, cell)| cell.clone()).collect();
    addresses.sort();
    addresses
}
