// Notes that persist across conversations. The model receives a note only through the `retrieve` action.
import { join } from 'node:path'
import type { Host, Tool } from 'pipechat'
import { startOrAll } from 'pipechat/kit'
import { MEMORY_FORMAT_VERSION, type Memory, type MemoryMap, readMemories, updateMemories } from './file.ts'
import { searchMemories } from './search.ts'

const REQUIRED_FIELDS = { store: ['text'], retrieve: [], modify: ['id', 'text'], forget: ['id'] } as const
const MAX_TEXT_CHARACTERS = 2000
const MAX_RESULTS = 10

interface MemoryArguments {
  action: keyof typeof REQUIRED_FIELDS
  text?: string
  id?: string
}

const getMemoryPath = (host: Host): string => join(host.paths.state, 'memory.jsonl')

function getMemory(memories: MemoryMap, id: string): Memory {
  const memory = memories.get(id)
  if (!memory) throw new Error(`Memory id "${id}" not found. Use retrieve to find the id.`)
  return memory
}

async function retrieveMemories(memories: MemoryMap, query: string): Promise<string> {
  if (memories.size === 0) return 'Nothing is stored.'
  const matches = await searchMemories(memories, query)
  if (matches.length === 0) return 'No memory matches. Try other words, or no text for the newest.'
  const lines = matches.slice(0, MAX_RESULTS).map(({ id, text, updated }) => JSON.stringify({ id, text, updated }))
  if (matches.length > MAX_RESULTS) lines.push(`[${matches.length - MAX_RESULTS} more. Search with narrower words.]`)
  return lines.join('\n')
}

function applyAction(memories: MemoryMap, { action, text, id }: Required<MemoryArguments>): string {
  const currentDate = new Date().toISOString().slice(0, 10)
  if (action === 'store') {
    const duplicate = memories.values().find((memory) => memory.text === text)
    if (duplicate) return `Already stored as ${duplicate.id}.`
    do id = crypto.randomUUID().slice(0, 8)
    while (memories.has(id))
    memories.set(id, { version: MEMORY_FORMAT_VERSION, id, text, updated: currentDate })
    return `Stored as ${id}.`
  }
  const existingMemory = getMemory(memories, id)
  memories.delete(id)
  if (action === 'forget') return `Forgot ${id}.`
  memories.set(id, { ...existingMemory, text, updated: currentDate })
  return `Modified ${id}.`
}

export default {
  description:
    'Notes kept across conversations, unseen until retrieved. store: text. retrieve: text to search for, or none for the newest. modify: id, text. forget: id.',
  parameters: {
    type: 'object',
    properties: {
      action: { type: 'string', enum: Object.keys(REQUIRED_FIELDS) },
      text: { type: 'string' },
      id: { type: 'string' },
    },
    required: ['action'],
  },
  async pre({ action, text = '', id = '' }, context) {
    const args = { action, text: context.mask(text.trim()), id }
    for (const field of REQUIRED_FIELDS[action]) {
      if (!args[field]) throw new Error(`${action} requires "${field}".`)
    }
    if (args.text.length > MAX_TEXT_CHARACTERS)
      throw new Error(`"text" has ${args.text.length} characters. Expected at most ${MAX_TEXT_CHARACTERS}.`)
    let summary = `${action} ${args.text}`.trim()
    if (action === 'modify' || action === 'forget') {
      const existingMemory = getMemory(await readMemories(getMemoryPath(context)), id)
      if (action === 'modify' && context.mask(existingMemory.text) !== existingMemory.text) {
        throw new Error(
          `Memory "${id}" contains a secret that modify would lose. The user can edit it in ${getMemoryPath(context)}.`,
        )
      }
      summary = action === 'forget' ? `forget ${existingMemory.text}` : `modify ${existingMemory.text} → ${args.text}`
    }
    return { summary, args, targets: [action], readOnly: action === 'retrieve' }
  },
  async run(args, context) {
    const file = getMemoryPath(context)
    if (args.action === 'retrieve')
      return startOrAll(await retrieveMemories(await readMemories(file), args.text), context)
    return updateMemories(file, context.signal, (memories) => applyAction(memories, args))
  },
} satisfies Tool<MemoryArguments, Required<MemoryArguments>>
