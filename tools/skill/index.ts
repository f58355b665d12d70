// Skills: the request lists their names and descriptions, and the model loads their instructions on demand.
import { existsSync, readdirSync, statSync } from 'node:fs'
import { dirname, join, relative, resolve } from 'node:path'
import type { Command, CommandList, Context, Extension, Host, Tool } from 'pipechat'
import {
  commandSummary,
  followLinks,
  invalidBytesNote,
  isInside,
  isSecret,
  locate,
  messageOf,
  readRule,
  readSmallFile,
  type Skill,
  skillFolders,
  skillsIn,
  startOrAll,
} from 'pipechat/kit'
import { recordLoadedSkill } from './loaded-skills.ts'

const MAX_FILE_MEGABYTES = 1
const MAX_RESULT_CHARACTERS = 40_000

const filterListedSkills = (skills: Skill[]): Skill[] => skills.filter(({ status }) => status === 'ok')
const filterUsableSkills = (skills: Skill[]): Skill[] =>
  skills.filter(({ status }) => status === 'ok' || status === 'manual')

/** Returns the skills sorted by name. Among skills with the same name, the first discovered takes precedence. */
async function findSkills(host: Host): Promise<Skill[]> {
  const skillsByName = new Map<string, Skill>()
  const inactiveSkills: Skill[] = []
  for (const skill of await skillsIn(skillFolders(host), host)) {
    const existingSkill = skillsByName.get(skill.name)
    if (skill.status === 'skipped') {
      host.warn(`Skipped the skill ${skill.path}: ${skill.problems[0]}`)
      inactiveSkills.push(skill)
    } else if (existingSkill)
      inactiveSkills.push({ ...skill, status: 'shadowed', problems: [`${existingSkill.path} has the same name.`] })
    else skillsByName.set(skill.name, skill)
  }
  return [...skillsByName.values(), ...inactiveSkills].sort((a, b) => Number(a.name > b.name) - Number(a.name < b.name))
}

function getSkill(skills: Skill[], name: string): Skill {
  const skill = filterUsableSkills(skills).find((candidate) => candidate.name === name)
  if (skill) return skill
  const names = filterListedSkills(skills).map((candidate) => candidate.name)
  throw new Error(`Skill "${name}" not found. Available skills: ${names.join(', ') || 'none'}.`)
}

function formatInstructions({ path, body }: Skill, host: Host): string {
  const text = body
    .replaceAll('${CHAT_CONFIG_DIR}', () => host.paths.config)
    .replaceAll('${CLAUDE_SKILL_DIR}', () => dirname(path))
    .replaceAll('${CLAUDE_PROJECT_DIR}', () => host.projectRoot)
  return `Skill folder: ${dirname(path)}\n\n${text}`
}

function warnUnsupportedFields({ name, unobeyed: unsupportedFieldsWarning }: Skill, host: Host): void {
  if (unsupportedFieldsWarning) host.warn(`The skill ${name}: ${unsupportedFieldsWarning}`)
}

function readTextFile(path: string): string {
  const { text, isExact, encoding } = readSmallFile(path, MAX_FILE_MEGABYTES)
  return isExact ? text : `${invalidBytesNote(encoding.toUpperCase())}\n${text}`
}

/** Returns the content of `file`, or its entries if it is a directory. `file` is relative to the skill directory. */
function readSkillResource(skill: Skill, file: string, context: Context): string {
  const directory = dirname(skill.path)
  try {
    const resolvedPath = locate(resolve(directory, file), context)
    const { real: realPath, typed: rawPath } = resolvedPath
    const realDirectory = followLinks(directory)
    if (!isInside(realDirectory, realPath)) throw new Error('the path is outside the skill directory')
    // Check the skill-relative path, because packages are in the state directory, where every path counts as secret.
    const skillRelativePath = {
      ...resolvedPath,
      real: `/${relative(realDirectory, realPath)}`,
      typed: `/${relative(directory, rawPath)}`,
    }
    if (isSecret(skillRelativePath, context)) throw new Error('files with this name usually contain secrets')
    if (readRule(resolvedPath, context) !== 'allow') throw new Error('a permission rule for read restricts it')
    if (!existsSync(realPath)) throw new Error('it does not exist. Pass "." as `file` to list the skill directory')
    if (!statSync(realPath).isDirectory()) return readTextFile(realPath)
    const entries = readdirSync(realPath, { withFileTypes: true })
    return entries.map((entry) => join(file, entry.name, entry.isDirectory() ? '/' : '')).join('\n')
  } catch (error) {
    throw new Error(`Cannot read ${file} of ${skill.name}: ${messageOf(error)}.`)
  }
}

function createSkillTool(skills: Skill[]): Tool<{ name: string; file?: string }> {
  const lines = filterListedSkills(skills).map(({ name, description }) => `- ${name}: ${description}`)
  return {
    name: 'skill',
    description: ["Load a skill's instructions before a task that it covers. Skills:", ...lines].join('\n'),
    parameters: {
      type: 'object',
      properties: {
        name: { type: 'string' },
        file: { type: 'string', description: 'One of its files, instead' },
      },
      required: ['name'],
    },
    readOnly: true,
    pre: ({ name, file }) => ({ summary: file ? `${name} ${file}` : name, targets: [getSkill(skills, name).name] }),
    run({ name, file }, context) {
      const skill = getSkill(skills, name)
      if (file) return startOrAll(readSkillResource(skill, file, context), context, MAX_RESULT_CHARACTERS)
      const getInstructions = (skillName: string): string | undefined => {
        const matchingSkill = filterUsableSkills(skills).find((candidate) => candidate.name === skillName)
        return matchingSkill && formatInstructions(matchingSkill, context)
      }
      warnUnsupportedFields(skill, context)
      recordLoadedSkill(name, getInstructions, context)
      return startOrAll(formatInstructions(skill, context), context, MAX_RESULT_CHARACTERS)
    },
  }
}

function formatSkillSummary({ name, description, path, status, problems }: Skill): string {
  const details = [description, path, ...problems.map((problem) => `! ${problem}`)].filter(Boolean)
  return [status === 'ok' ? name : `${name} (${status})`, ...details].join('\n  ')
}

const createSkillsCommand = (skills: Skill[]): Command => ({
  command: 'skills',
  usage: '[NAME]',
  description: 'List and check the skills, or print one',
  run([name, ...extraArguments], context) {
    if (extraArguments.length > 0) throw new Error('Usage: /skills [NAME]')
    const selectedSkill = name ? getSkill(skills, name) : undefined
    if (context.json)
      return (selectedSkill ? [selectedSkill] : skills)
        .map(({ body, isCommand, argumentHint, unobeyed: unsupportedFieldsWarning, ...metadata }) =>
          JSON.stringify(metadata),
        )
        .join('\n')
    if (selectedSkill) return formatInstructions(selectedSkill, context)
    return (
      skills.map(formatSkillSummary).join('\n') ||
      `No skills. Create one at ${join(context.paths.config, 'skills/NAME/SKILL.md')}`
    )
  },
})

/** Substitutes only `$ARGUMENTS`, because skills often contain shell code and must also work without arguments. */
function createSkillMessage(skill: Skill, argumentText: string, host: Host): string {
  const segments = formatInstructions(skill, host).split(/(?<!\\)\$ARGUMENTS(?![\w[])/)
  const text = segments.map((segment) => segment.replaceAll('\\$ARGUMENTS', '$$ARGUMENTS')).join(argumentText)
  return [`Follow the skill ${skill.name}.`, text, segments.length === 1 && argumentText].filter(Boolean).join('\n\n')
}

const createSkillCommand = (skill: Skill): Command => ({
  command: skill.name,
  usage: commandSummary(skill.argumentHint ?? '[TEXT…]'),
  description: commandSummary(skill.description),
  source: skill.path,
  opens: 'named',
  yields: true,
  sends: true,
  async run(_, context) {
    warnUnsupportedFields(skill, context)
    await context.send(createSkillMessage(skill, context.argumentText, context))
  },
})

export default async function loadSkillExtensions(host: Host): Promise<Extension[]> {
  const skills = await findSkills(host)
  const commandSkills = filterUsableSkills(skills).filter(({ isCommand }) => isCommand)
  const commands: CommandList = { commands: 'skills', run: () => commandSkills.map(createSkillCommand) }
  return [
    createSkillsCommand(skills),
    ...(filterUsableSkills(skills).length > 0 ? [commands, createSkillTool(skills)] : []),
  ]
}
