import { createTool } from "@mastra/core/tools";
import { z } from "zod";

const products = [
  { sku: "TRAIL", name: "Trail shoes", usd: 120, stock: 7 },
  { sku: "ROAD", name: "Road shoes", usd: 95, stock: 12 },
  { sku: "TRACK", name: "Track shoes", usd: 80, stock: 0 },
  { sku: "COURT", name: "Court shoes", usd: 70, stock: 4 },
  { sku: "WALK", name: "Walking shoes", usd: 60, stock: 9 },
  { sku: "WATER", name: "Water shoes", usd: 35, stock: 20 },
  { sku: "CLIMB", name: "Climbing shoes", usd: 140, stock: 2 },
];
let orders = 1000;

const searchProducts = createTool({
  id: "search_products",
  description: "Find the products whose name holds these words",
  inputSchema: z.object({ query: z.string() }),
  execute: async ({ query }) =>
    products
      .filter(({ name }) => name.toLowerCase().includes(query.toLowerCase()))
      .map(({ sku, usd }) => ({ sku, usd })),
});

const checkInventory = createTool({
  id: "check_inventory",
  description: "Count the stock of one product",
  inputSchema: z.object({ sku: z.string() }),
  execute: async ({ sku }) => ({ sku, stock: find(sku).stock }),
});

const createOrder = createTool({
  id: "create_order",
  description: "Order a product, and send the receipt to this address",
  inputSchema: z.object({ sku: z.string(), quantity: z.int().min(1), email: z.string() }),
  async execute({ sku, quantity }) {
    const product = find(sku);
    if (quantity > product.stock) throw new Error(`Only ${product.stock} are in stock.`);
    product.stock -= quantity;
    return { order: `A-${++orders}`, usd: product.usd * quantity };
  },
});

export const tools = {
  search_products: searchProducts,
  check_inventory: checkInventory,
  create_order: createOrder,
};

function find(sku: string): (typeof products)[number] {
  const product = products.find((product) => product.sku === sku);
  if (!product) throw new Error(`There is no product ${sku}.`);
  return product;
}
