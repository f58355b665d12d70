// Lists the contents of a directory that has the config directory's layout, without executing any of its code.
import { readdirSync } from 'node:fs'
import { join, parse, relative } from 'node:path'
import type { Host } from 'pipechat'
import {
  agentsIn,
  isCommandName,
  isFolder,
  messageOf,
  promptsIn,
  readPrompt,
  readServerEntry,
  readSmallFile,
  type Skill,
  serversIn,
  skillsIn,
  toolsIn,
} from 'pipechat/kit'

const MAX_AGENT_MEGABYTES = 8
const MODULE_EXECUTION_NOTE = 'code that runs inside chat as soon as it is loaded, with no approval'

export interface PackageItem {
  kind: 'tool' | 'server' | 'skill' | 'prompt' | 'agent' | 'widget'
  name: string
  file: string
  /** Describes the code, command or model that the item would run. */
  executionNote?: string
}

export interface PackageContents {
  items: PackageItem[]
  problems: string[]
}

export function listVisiblePaths(directory: string): string[] {
  if (!isFolder(directory)) return []
  const names = readdirSync(directory).filter((name) => !name.startsWith('.'))
  return names.sort().map((name) => join(directory, name))
}

export const toSkillItems = (skills: Skill[]): PackageItem[] =>
  skills.filter(({ status }) => status !== 'skipped').map(({ name, path }) => ({ kind: 'skill', name, file: path }))

export async function readPackageContents(directory: string, host: Host): Promise<PackageContents> {
  const items: PackageItem[] = []
  const problems: string[] = []

  async function recordFailure(location: string, operation: () => Promise<unknown>): Promise<void> {
    await operation().catch((error) => problems.push(`${location}: ${messageOf(error)}`))
  }

  async function addTools(toolsDirectory: string): Promise<void> {
    for (const { name, file, script, problem } of await toolsIn(toolsDirectory, host)) {
      const executionNote = script ? `a script for ${script.interpreter.join(' ')}` : MODULE_EXECUTION_NOTE
      if (problem) problems.push(`${relative(directory, file)}: ${problem}`)
      else items.push({ kind: 'tool', name, file, executionNote })
    }
  }

  async function addSkills(skillsDirectory: string): Promise<void> {
    const skills = await skillsIn([skillsDirectory], host)
    items.push(...toSkillItems(skills))
    for (const skill of skills.filter(({ status }) => status === 'skipped')) {
      problems.push(`${relative(directory, skill.path)}: ${skill.problems[0]}`)
    }
  }

  async function addPrompts(promptsDirectory: string): Promise<void> {
    for (const { name, file } of promptsIn(promptsDirectory)) {
      await recordFailure(relative(directory, file), async () => {
        if (!isCommandName(name)) throw new Error(`invalid name "${name}". Expected letters, digits, _, - or .`)
        // Disclose `model`, because it determines which provider receives the user's input.
        const { model } = (await readPrompt(file)).settings
        items.push({ kind: 'prompt', name, file, executionNote: model && `uses the model ${model}` })
      })
    }
  }

  async function addAgents(agentsDirectory: string): Promise<void> {
    for (const { name, file } of agentsIn(agentsDirectory)) {
      await recordFailure(relative(directory, file), async () => {
        await host.frontMatter(readSmallFile(file, MAX_AGENT_MEGABYTES).text)
        items.push({ kind: 'agent', name, file })
      })
    }
  }

  function addWidgets(widgetsDirectory: string): void {
    for (const file of listVisiblePaths(widgetsDirectory).filter((path) => /\.lisp$/i.test(path))) {
      items.push({ kind: 'widget', name: parse(file).name, file })
    }
  }

  async function addServers(): Promise<void> {
    for (const [name, entry] of Object.entries(await serversIn(directory))) {
      // Display the full entry: its `env` and `headers` show which secrets the server would receive.
      items.push({ kind: 'server', name, file: join(directory, 'config.yaml'), executionNote: JSON.stringify(entry) })
      await recordFailure(`config.yaml, server ${name}`, async () => readServerEntry(entry, (text) => text))
    }
  }

  const collectorsByKind = {
    tools: addTools,
    skills: addSkills,
    prompts: addPrompts,
    agents: addAgents,
    widgets: addWidgets,
  }
  for (const [kind, addItems] of Object.entries(collectorsByKind)) {
    if (isFolder(join(directory, kind))) await addItems(join(directory, kind))
  }
  await recordFailure('config.yaml', addServers)
  return { items, problems }
}
