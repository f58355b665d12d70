// Helpers for slash commands generated from user files, such as saved prompts and skills.
import { firstCharacters } from '../../lib/text/truncate.ts'

const MAX_SUMMARY_LENGTH = 80

export const isCommandName = (name: string): boolean => /^[\p{L}\p{M}\p{N}_-]+([.:][\p{L}\p{M}\p{N}_-]+)*$/u.test(name)

/** Truncates `text` to one line for `/help`. This also limits the size of the cache that every run reads. */
export function commandSummary(text: string): string {
  const line = text.replace(/[\s\p{Cc}]+/gu, ' ').trim()
  return line.length > MAX_SUMMARY_LENGTH ? `${firstCharacters(line, MAX_SUMMARY_LENGTH - 1).toWellFormed()}…` : line
}
