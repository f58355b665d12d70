// Stores loaded skills so that their instructions are repeated verbatim to the model after a compaction.
import type { Context } from 'pipechat'
import { startOf, textRoom } from 'pipechat/kit'

const MAX_RETAINED_BYTES = 64 * 1024
/** Number of most recently loaded skills that are repeated, or listed by name if they do not fit. */
const MAX_NAMES = 20

interface SkillToolState {
  version: 1
  /** Most recently loaded first. */
  names: string[]
}

/** `getInstructions` returns `undefined` for a skill that no longer exists. */
export function recordLoadedSkill(
  name: string,
  getInstructions: (name: string) => string | undefined,
  context: Context,
): void {
  const previousNames = (context.kept() as SkillToolState | undefined)?.names ?? []
  const names = [...new Set([name, ...previousNames])].slice(0, MAX_NAMES)
  const sections: string[] = []
  const truncatedNames: string[] = []
  let availableBytes = textRoom(MAX_RETAINED_BYTES, context.pageBytes)
  for (const skillName of names) {
    const instructions = getInstructions(skillName)
    if (instructions === undefined) continue
    const fullText = `The skill ${skillName} is loaded. ${context.mask(instructions)}`
    const retainedText = startOf(fullText, availableBytes)
    if (retainedText !== fullText) truncatedNames.push(skillName)
    if (retainedText !== fullText && skillName !== name) continue
    sections.push(retainedText)
    availableBytes -= Buffer.byteLength(retainedText)
  }
  if (truncatedNames.length > 0)
    sections.push(`[Not repeated in full, so load again when needed: ${truncatedNames.join(', ')}]`)
  context.keep({ version: 1, names } satisfies SkillToolState, sections.join('\n\n'))
}
