// Parses a git config file. Unlike `git config`, this needs no process and also covers inactive conditional includes.

/** `key` is `section.name` in lower case. The subsection is omitted. */
export interface GitSetting {
  key: string
  value: string
}

const ESCAPES: Record<string, string> = { n: '\n', t: '\t', b: '\b', '\n': '' }

/** Returns the value that starts at `startOffset`, and the offset at which it ends. */
function parseValue(text: string, startOffset: number): { value: string; endOffset: number } {
  let value = ''
  let pendingWhitespace = ''
  let isQuoted = false
  let offset = startOffset
  for (; offset < text.length; offset++) {
    const character = text.charAt(offset)
    if (character === '\n' || (!isQuoted && '#;'.includes(character))) break
    if (!isQuoted && ' \t'.includes(character)) {
      if (value) pendingWhitespace += character
      continue
    }
    value += pendingWhitespace
    pendingWhitespace = ''
    if (character === '"') isQuoted = !isQuoted
    else if (character === '\\') value += ESCAPES[text.charAt(++offset)] ?? text.charAt(offset)
    else value += character
  }
  return { value, endOffset: offset }
}

export function parseGitConfig(rawText: string): GitSetting[] {
  const text = rawText.replaceAll('\r\n', '\n')
  const tokenPattern = /[#;][^\n]*|\[([\w-]+)(?:[^\]"\n]|"(?:[^"\\\n]|\\.)*"?)*\]?|([\w-]+)[ \t]*(=)?/g
  const settings: GitSetting[] = []
  let section = ''
  for (let token = tokenPattern.exec(text); token; token = tokenPattern.exec(text)) {
    const [, sectionName, name, equalsSign] = token
    section = sectionName ?? section
    if (!equalsSign) continue
    const { value, endOffset } = parseValue(text, tokenPattern.lastIndex)
    settings.push({ key: `${section}.${name}`.toLowerCase(), value })
    tokenPattern.lastIndex = endOffset
  }
  return settings
}

/** Returns the settings of `GIT_CONFIG_KEY_n` and of `GIT_CONFIG_PARAMETERS`, which `git -c` exports. */
export function readGitSettingsFromEnv(env: NodeJS.ProcessEnv): GitSetting[] {
  const indexedPairs = Object.keys(env)
    .filter((name) => name.startsWith('GIT_CONFIG_KEY_'))
    .map((name) => [env[name], env[name.replace('KEY', 'VALUE')]])
  const parameterPairs = (env.GIT_CONFIG_PARAMETERS ?? '')
    .matchAll(/'([^'=]+)'?='?([^']*)'/g)
    .map((match) => match.slice(1))
  return [...indexedPairs, ...parameterPairs].map(([key = '', value = '']) => ({
    key: key.replace(/\..*\./s, '.').toLowerCase(),
    value,
  }))
}
