// Lets a deny or ask rule of several words match them at any position in a command, such as after a wrapper that chat
// does not know. A command gets one alias in this form, and a rule gets patterns that match only such an alias.

const MARKER = '\0'

/** Joins a program to its subcommand, so that the rule `rm -r *` does not match `git rm -r`. */
const joinSubcommands = (text: string): string =>
  text.replace(/(?<= (?:git|docker|podman|npm|pnpm|yarn|cargo)) /g, '\x01')

/** Spaces within a word are replaced, so that quoted text such as a commit message does not match. */
export const formatWordList = (words: string[]): string =>
  joinSubcommands([MARKER, ...words.map((word) => word.replaceAll(' ', MARKER))].join(' '))

/** A single word such as `rm` gets no pattern, because it is often a subcommand or an argument. */
export function listWordListPatterns(pattern: string): string[] {
  if (!/^[\w.-]+ [\w-]/.test(pattern)) return []
  // An option may follow other arguments, as in `git push origin --force`.
  const variants = new Set([pattern, pattern.replace(' -', ' * -')])
  return [...variants].map((variant) => joinSubcommands(`${MARKER}* ${variant}`))
}
